#include "workloads/checkpoint/attach.h"

#include "core/support/error.h"
#include "core/support/text.h"
#include "manifest/format_names.h"
#include "runtime/files/checkpoint.h"
#include "runtime/files/weight_files.h"
#include "workloads/checkpoint/rules.h"
#include "workloads/models/family.h"

namespace megaloom {
namespace {

class StoredWeights : public WeightSource {
 public:
  explicit StoredWeights(runtime::Checkpoint checkpoint) : checkpoint_(std::move(checkpoint)) {}

  [[nodiscard]] abi::StoredWeight find(const std::string& name) const override {
    return checkpoint_.provider().find(name).stored;
  }
  void release(std::span<const std::byte> bytes) const override { checkpoint_.provider().release(bytes); }
  [[nodiscard]] const runtime::Checkpoint& checkpoint() const { return checkpoint_; }

 private:
  runtime::Checkpoint checkpoint_;
};

std::vector<Manifest::Weight> weights_of(const Graph& graph) {
  std::vector<Manifest::Weight> weights;
  const std::vector<bool> used = graph.used_tensors();
  for (std::size_t id = 0; id < used.size(); ++id) {
    for (const WeightPart& part : graph.tensors[id].parts) {
      if (used[id])
        weights.push_back({.name = part.name,
                           .shape = part.shape,
                           .place = {.format = graph.tensors[id].format},
                           .transposed = part.transposed});
    }
  }
  return weights;
}

/// Each matrix takes the format that it is stored in.
void take_formats(Graph& graph, const runtime::Checkpoint& checkpoint) {
  for (Tensor& tensor : graph.tensors) {
    for (const WeightPart& part : tensor.parts) {
      const std::optional<runtime::EncodedWeight> found = checkpoint.weight(part.name);
      if (!found || !tensor.is_matrix()) continue;
      if (&part == &tensor.parts.front()) tensor.format = found->stored.format;
      if (found->stored.format == tensor.format) continue;
      throw InputError("{} is {} and {} is {}; one layer's experts must share a format", part.name,
                       name_of(found->stored.format), tensor.parts.front().name, name_of(tensor.format));
    }
  }
}

void untie(Workload& workload) {
  workload.notices.emplace_back(
      "tie_word_embeddings is set, but the stored head differs from the embedding; using both");
  workload.config.tied = false;
  workload.graph = build_decoder(workload.config);
}

void announce_conversion(Workload& workload, std::span<const Manifest::Weight> weights) {
  std::set<std::string> types;
  for (const Manifest::Weight& weight : weights) {
    const abi::Plane::Type type = workload.weights->find(weight.name).values.type;
    if (type == abi::Plane::kF16 || type == abi::Plane::kF32)
      types.insert(type == abi::Plane::kF16 ? "float16" : "float32");
  }
  if (!types.empty())
    workload.notices.push_back(join(types, " and ") + " weights are converted to bfloat16 for the kernels");
}

}  // namespace

bool has_weights(const std::filesystem::path& folder) {
  const std::optional<std::filesystem::path> file = runtime::find_weights(folder);
  if (!file || file->extension() != ".safetensors" || file->stem() == "model") return file.has_value();
  const auto is_logits = [](const auto& tensor) { return tensor.first.starts_with("logits."); };
  return !std::ranges::all_of(SafetensorsFile(*file).tensors(), is_logits);
}

void attach_weights(Workload& workload, const std::filesystem::path& folder_or_file, const Workload* lender) {
  workload.notices.clear();
  CheckpointRules rules = checkpoint_rules(workload);
  runtime::Checkpoint checkpoint = runtime::Checkpoint::open(folder_or_file, rules);
  // As in transformers, two stored tensors that differ overrule a tie.
  if (std::erase_if(rules.ties, [&](const auto& tie) { return checkpoint.differ(tie); }) > 0) {
    checkpoint = runtime::Checkpoint::open(folder_or_file, rules);
    if (workload.config.tied) untie(workload);
  }
  if (const auto* lent = lender != nullptr ? dynamic_cast<const StoredWeights*>(lender->weights.get()) : nullptr)
    checkpoint.borrow(lent->checkpoint());
  if (!workload.is_graph_file && !workload.config.tied && checkpoint.weight(kEmbeddingWeight) &&
      !checkpoint.weight(kHeadWeight)) {
    throw InputError("{}: the weights lack {}; if the embedding is the head, set tie_word_embeddings in config.json",
                     folder_or_file.string(), kHeadWeight);
  }
  take_formats(workload.graph, checkpoint);
  const std::vector<Manifest::Weight> weights = weights_of(workload.graph);
  checkpoint.check(weights, workload.is_graph_file ? "the graph file" : "config.json");
  workload.files.insert(workload.files.end(), checkpoint.files().begin(), checkpoint.files().end());
  if (const std::vector<std::string> others = checkpoint.left_out(); !others.empty())
    workload.notices.push_back("only the text model runs, so these tensors are left out: " + join(others, "*, ") + "*");
  workload.weights = std::make_shared<StoredWeights>(std::move(checkpoint));
  workload.has_random_weights = false;
  announce_conversion(workload, weights);
  const std::vector<bool> used = workload.graph.used_tensors();
  for (Tensor& tensor : workload.graph.tensors) {
    if (used[&tensor - workload.graph.tensors.data()] && tensor.is_matrix() && tensor.format.is_plain())
      tensor.parts.front().packs_badly = workload.weights->packs_badly(tensor);
  }
}

}  // namespace megaloom
