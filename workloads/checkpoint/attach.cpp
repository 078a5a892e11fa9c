#include "workloads/checkpoint/attach.h"

#include "core/support/error.h"
#include "core/support/text.h"
#include "runtime/files/checkpoint.h"
#include "runtime/files/weight_files.h"
#include "workloads/checkpoint/rules.h"
#include "workloads/models/family.h"

namespace megaloom {
namespace {

class StoredWeights : public WeightSource {
 public:
  explicit StoredWeights(runtime::Checkpoint checkpoint) : checkpoint_(std::move(checkpoint)) {}

  [[nodiscard]] std::optional<StoredTensor> find(const std::string& name) const override {
    const runtime::SourceTensor source = checkpoint_.provider().find(name);
    if (source.type == abi::kSourceBf16) return StoredTensor{StoredType::kBf16, source.bytes};
    return StoredTensor{source.type == abi::kSourceF16 ? StoredType::kF16 : StoredType::kF32, source.bytes};
  }
  void release(std::span<const std::byte> bytes) const override { checkpoint_.provider().release(bytes); }

 private:
  runtime::Checkpoint checkpoint_;
};

std::vector<Manifest::Weight> weights_of(const Graph& graph) {
  std::vector<Manifest::Weight> weights;
  const std::vector<bool> used = graph.used_tensors();
  for (std::size_t id = 0; id < used.size(); ++id) {
    for (const WeightPart& part : graph.tensors[id].parts) {
      if (used[id]) weights.push_back({.name = part.name, .shape = part.shape});
    }
  }
  return weights;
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
    const StoredType type = workload.weights->find(weight.name).value_or(StoredTensor{}).type;
    if (type != StoredType::kBf16) types.insert(type == StoredType::kF16 ? "float16" : "float32");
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

void attach_weights(Workload& workload, const std::filesystem::path& folder_or_file) {
  workload.notices.clear();
  CheckpointRules rules = checkpoint_rules(workload);
  runtime::Checkpoint checkpoint = runtime::Checkpoint::open(folder_or_file, rules);
  // As in transformers, two stored tensors that differ overrule a tie.
  if (std::erase_if(rules.ties, [&](const auto& tie) { return checkpoint.differ(tie); }) > 0) {
    checkpoint = runtime::Checkpoint::open(folder_or_file, rules);
    if (workload.config.tied) untie(workload);
  }
  if (!workload.is_graph_file && !workload.config.tied && checkpoint.holds(kEmbeddingWeight) &&
      !checkpoint.holds(kHeadWeight)) {
    throw InputError("{}: the weights lack {}; if the embedding is the head, set tie_word_embeddings in config.json",
                     folder_or_file.string(), kHeadWeight);
  }
  const std::vector<Manifest::Weight> weights = weights_of(workload.graph);
  checkpoint.check(weights, workload.is_graph_file ? "the graph file" : "config.json");
  workload.files.insert(workload.files.end(), checkpoint.files().begin(), checkpoint.files().end());
  workload.weights = std::make_shared<StoredWeights>(std::move(checkpoint));
  workload.has_random_weights = false;
  announce_conversion(workload, weights);
}

}  // namespace megaloom
