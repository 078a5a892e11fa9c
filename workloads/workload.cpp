#include "workloads/workload.h"

#include "core/support/error.h"
#include "core/support/text.h"
#include "manifest/format_names.h"
#include "runtime/files/config.h"
#include "runtime/files/weight_files.h"
#include "workloads/checkpoint/attach.h"
#include "workloads/checkpoint/hub_cache.h"
#include "workloads/graph_file/graph_file.h"
#include "workloads/models/decoder_graph.h"
#include "workloads/models/eagle3.h"
#include "workloads/models/presets.h"

namespace megaloom {
namespace fs = std::filesystem;
namespace {

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

Workload from_config(const std::string& name, const runtime::ConfigFiles& config) {
  if (is_eagle(config.model))
    throw InputError("{} is an EAGLE head, which runs only as the --draft of its model", name);
  Workload workload = {name, read_model_config(config)};
  workload.graph = build_decoder(workload.config);
  return workload;
}

/// Only a checkpoint's tensors can say which modules are quantized, so without them all projections are.
Workload with_random_weights(Workload workload) {
  workload.notices = {workload.name + " has no weights; using seeded random ones"};
  if (workload.config.is_multimodal) workload.notices.emplace_back("only its text model runs");
  if (workload.config.quantization.formats.empty()) return workload;
  abi::WeightFormat format = workload.config.quantization.formats.front();
  format.group.columns = format.scale_columns();  // they are rounded slab by slab
  const bool only_experts = workload.config.quantizes_only_experts && !workload.graph.routers.empty();
  for (const TensorId id : projections_of(workload.graph)) {
    Tensor& weight = workload.graph.tensors[id];
    if (!only_experts || weight.parts.size() > 1) set_format(weight, format);
  }
  workload.notices[0] += fmt::format(", with {} in {}", only_experts ? "the experts" : "all the layers' projections",
                                     name_of(format.element));
  return workload;
}

Workload open_folder(const std::string& name, const fs::path& folder) {
  runtime::refuse_adapter(folder);
  if (!is_present(folder / "config.json")) {
    runtime::find_weights(folder);  // which names weights of another format, such as GGUF
    throw InputError("{}: has no config.json; give the folder of a Hugging Face model", folder.string());
  }
  Workload workload = from_config(name, runtime::ConfigFiles::read(folder));
  for (const char* file : {"config.json", "generation_config.json", "model.safetensors.index.json",
                           "hf_quant_config.json", "quantize_config.json"}) {
    workload.files.push_back(folder / file);
  }
  if (!has_weights(folder)) return with_random_weights(std::move(workload));
  attach_weights(workload, folder);
  return workload;
}

Workload open_path(const fs::path& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) return open_folder(path, path);
  if (path.filename() == "config.json") return open_folder(path, path.has_parent_path() ? path.parent_path() : ".");
  if (path.extension() == ".gguf")
    throw InputError("{}: GGUF is not supported; give a folder that holds config.json and safetensors files",
                     path.string());
  for (const char* extension : {".safetensors", ".bin"}) {
    if (path.extension() != extension) continue;
    throw InputError("{}: give the folder that holds config.json and the safetensors files", path.string());
  }
  const JsonField root = JsonField::read(path);
  return is_graph_file(root) ? read_graph_file(root, path, path.parent_path())
                             : with_random_weights(from_config(path, {root}));
}

}  // namespace

Workload Workload::cut(int layers) const {
  Workload shorter = *this;
  if (!graph.has_cache() || is_graph_file) return shorter;
  if (layers < config.layers()) {
    shorter.name = fmt::format("{} ({} of {} layers)", name, layers, config.layers());
    shorter.kept_layers = layers;
  }
  shorter.config.layer_specs.resize(std::min(layers, config.layers()));
  shorter.graph = build_decoder(shorter.config);
  for (Tensor& tensor : shorter.graph.tensors) {
    if (tensor.is_matrix()) tensor = graph[graph.find(tensor.name)];
  }
  apply({.kv_cache = precision.kv_cache}, shorter.graph);
  return shorter;
}

Workload Workload::without_draft() const {
  Workload plain = *this;
  plain.draft.reset();
  plain.config.feature_layers.clear();
  return config.feature_layers.empty() ? plain : plain.cut(config.layers());
}

Workload Workload::only_experts() const {
  Workload layer = *this;
  layer.config.layer_specs.resize(1);
  layer.graph = build_moe_layer(config);
  return layer;
}

Workload Workload::only_product(bool is_down) const {
  Workload product = *this;
  product.config.layer_specs.resize(1);
  product.graph = build_mlp_product(config, is_down);
  return product;
}

void Workload::fit_rope(int64_t context) {
  RopeConfig& rope = config.rope;
  if (rope.long_context <= rope.context) return;
  if (context <= rope.context) {
    notices.push_back(
        fmt::format("longrope takes its short factors, up to a context of {}; a longer --context takes the long ones",
                    rope.context));
    return;
  }
  rope.context = rope.long_context;
  rope.frequencies = rope.long_frequencies;
  graph.tensors[graph.find(kRopeFrequencies).tensor].values = rope.frequencies;
}

void Workload::check_context(int64_t context) const {
  const int64_t limit = std::max(config.rope.context, config.rope.long_context);
  if (context <= limit) return;
  throw InputError("{}: a context of {} is past the model's limit of {} (max_position_embeddings); ask for less", name,
                   context, limit);
}

void Workload::check_generation() const {
  if (!config.generation_refusal.empty()) throw InputError("{}", config.generation_refusal);
}

Workload open_workload(const std::string& name) {
  const auto preset = std::ranges::find(presets(), lower_case(name), &Preset::name);
  // A folder that merely shares a preset's name, such as a place for results, does not hide the preset.
  if (is_present(preset == presets().end() ? fs::path(name) : fs::path(name) / "config.json")) return open_path(name);
  if (preset != presets().end()) {
    Workload whole = workload_from_config(preset->name, preset->config);
    if (preset->part == Preset::Part::kWhole) return whole;
    return preset->part == Preset::Part::kExperts ? whole.only_experts()
                                                  : whole.only_product(preset->part == Preset::Part::kDown);
  }
  if (const auto snapshot = find_in_hub_cache(name)) {
    Workload cached = open_folder(name, *snapshot);
    if (!cached.has_random_weights) return cached;
    throw InputError(
        "{0}: its snapshot in the Hugging Face cache has no weights; run 'hf download {0}', or give {1} for random "
        "ones",
        name, snapshot->string());
  }
  throw InputError("{}: no such file, folder or model in the Hugging Face cache; the presets are {}", name,
                   join(presets(), ", ", [](const Preset& known) { return known.name; }));
}

Workload workload_from_config(const std::string& name, const std::string& config) {
  return with_random_weights(from_config(name, {JsonField::parse(config, name)}));
}

}  // namespace megaloom
