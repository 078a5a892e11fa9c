#include "workloads/draft.h"

#include <cstring>

#include "core/ir/pools.h"
#include "core/support/error.h"
#include "runtime/files/json.h"
#include "runtime/files/safetensors.h"
#include "workloads/checkpoint/attach.h"
#include "workloads/checkpoint/hub_cache.h"
#include "workloads/models/decoder_graph.h"
#include "workloads/models/eagle3.h"
#include "workloads/shapes.h"

namespace megaloom {
namespace fs = std::filesystem;
namespace {

/// The config.json that a name stands for, unless it is a preset's or unknown.
std::optional<fs::path> config_of(const std::string& name) {
  std::error_code ignored;
  const fs::path path = fs::exists(name, ignored) ? fs::path(name) : find_in_hub_cache(name).value_or("");
  const fs::path file = fs::is_directory(path, ignored) ? path / "config.json" : path;
  return file.extension() == ".json" && fs::is_regular_file(file, ignored) ? std::optional(file) : std::nullopt;
}

/// A checkpoint has the differences between the ids, as d2t.
std::vector<int> read_token_map(const Workload& head) {
  const int64_t size = head.config.head.vocabulary;
  for (const fs::path path : head.files) {
    if (path.extension() != ".safetensors") continue;
    const SafetensorsFile file(path);
    if (!file.tensors().contains("d2t")) continue;
    const auto& [type, shape, bytes] = file.tensors().at("d2t");
    if (type != "I64" || shape != std::vector{size})
      throw InputError("{}: d2t must be {} values of type I64", file.path(), size);
    std::vector<int64_t> differences(size);
    std::memcpy(differences.data(), bytes.data(), bytes.size());
    std::vector<int> map;
    for (const int64_t difference : differences) {
      const int64_t own = std::ssize(map);
      if (difference < -own || difference >= head.config.vocabulary - own)
        throw InputError("{}: d2t maps token {} outside the model's vocabulary", file.path(), own);
      map.push_back(static_cast<int>(own + difference));
    }
    return map;
  }
  if (size == head.config.vocabulary) return {};
  throw InputError("{}: the weights lack d2t, which a draft_vocab_size of {} needs", head.name, size);
}

void require_vocabulary(const Workload& drafter, const Workload& model) {
  if (drafter.config.vocabulary == model.config.vocabulary) return;
  throw InputError("{} has a vocabulary of {} tokens and {} has {}; a drafter needs its model's", drafter.name,
                   drafter.config.vocabulary, model.name, model.config.vocabulary);
}

/// A wrong draft would have to be taken back out of it.
void refuse_recurrent_state(const Workload& workload) {
  if (has_recurrent_state(pools_of(workload.graph)))
    throw InputError("{} has recurrent state, which speculative decoding does not support; drop --draft",
                     workload.name);
}

/// Has the model give out the features that it takes.
void open_head(Draft& draft, Workload& model, const JsonField& config, const std::optional<fs::path>& file) {
  if (model.is_graph_file) throw InputError("an EAGLE-3 head needs a model's layers, and a graph file has none");
  Eagle3 eagle = read_eagle3(config, model.config);
  Workload& head = draft.model.emplace(Workload{draft.name, std::move(eagle.head)});
  require_vocabulary(head, model);
  head.graph = build_decoder(head.config);
  head.notices = {draft.name + " has no weights; using seeded random ones, whose drafts are noise"};
  if (file) head.files = {*file};
  if (file && file->filename() == "config.json" && has_weights(fs::absolute(*file).parent_path())) {
    attach_weights(head, fs::absolute(*file).parent_path(), &model);
    draft.token_map = read_token_map(head);
  }
  draft.drafter = abi::kFeatureHead;
  model.config.feature_layers = eagle.feature_layers;
  model = model.cut(model.config.layers());
}

void open_model(Draft& draft, Workload& model) {
  if (draft.name == DraftRequest::kRandomHead)
    return open_head(draft, model, JsonField::parse(usual_eagle3_config(model.config), draft.name), std::nullopt);
  if (const std::optional<fs::path> file = config_of(draft.name); file && is_eagle(JsonField::read(*file)))
    return open_head(draft, model, JsonField::read(*file), file);
  const Workload& smaller = draft.model.emplace(open_workload(draft.name));
  require_decoder(smaller, "--draft");
  require_vocabulary(smaller, model);
  refuse_recurrent_state(smaller);
  draft.drafter = abi::kSmallerModel;
}

}  // namespace

Workload with_draft(Workload workload, const DraftRequest& request) {
  const bool has_kernels = !request.name.empty() && request.name != DraftRequest::kLookup;
  if (request.name.empty() && request.tokens != 0) throw InputError("--draft-tokens needs --draft");
  if (!has_kernels && !request.quantize.empty()) throw InputError("--draft-quantize needs a --draft that has weights");
  if (request.name.empty()) return workload;
  if (request.tokens > abi::kMostDrafts)
    throw InputError("--draft-tokens is at most {}, not {}", abi::kMostDrafts, request.tokens);
  require_decoder(workload, "--draft");
  refuse_recurrent_state(workload);

  Draft draft = {request.name};
  if (has_kernels) open_model(draft, workload);
  if (draft.model) {
    apply(draft.model->precision = {request.quantize}, draft.model->graph);
    std::ranges::copy(draft.model->files, std::back_inserter(workload.files));
    for (const std::string& text : draft.model->notices) workload.notices.push_back("the drafter: " + text);
  }
  draft.tokens = request.tokens > 0 ? request.tokens : (draft.drafter == abi::kFeatureHead ? 3 : 4);
  workload.draft = std::make_shared<Draft>(std::move(draft));
  return workload;
}

Workload with_most_drafts(Workload workload, int tokens) {
  Draft draft = *workload.draft;
  draft.tokens = tokens;
  workload.draft = std::make_shared<Draft>(std::move(draft));
  return workload;
}

std::vector<std::string> files_of_drafter(const std::string& path) {
  const std::optional<fs::path> config = config_of(path);
  if (!config || !is_eagle(JsonField::read(*config))) return open_workload(path).files;
  std::vector<std::string> files = {*config};
  for (const fs::path& file : fs::directory_iterator(fs::absolute(*config).parent_path())) {
    if (config->filename() == "config.json" && file.filename().string().find(".safetensors") != std::string::npos)
      files.push_back(file);
  }
  return files;
}

const Workload* drafter_of(const Workload& workload) {
  if (!workload.draft) return nullptr;
  const std::optional<Workload>& model = workload.draft->model;
  return model ? &*model : nullptr;
}

}  // namespace megaloom
