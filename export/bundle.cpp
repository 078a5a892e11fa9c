#include "export/bundle.h"

#include <nlohmann/json.hpp>

#include "codegen/embedded.h"
#include "codegen/emit.h"
#include "codegen/nvrtc.h"
#include "core/support/error.h"
#include "core/support/parallel.h"
#include "core/support/sha256.h"
#include "core/support/text.h"
#include "core/version.h"
#include "emulator/emulated_device.h"
#include "export/generated.h"
#include "export/sources.h"
#include "manifest/manifest_bytes.h"
#include "runtime/device/cuda_device.h"
#include "validate/checker.h"
#include "validate/program_checks.h"

namespace megaloom {
namespace {

constexpr int kBundleManifestVersion = 1;

std::string replaced(std::string text, std::string_view part, std::string_view with) {
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + with.size()))
    text.replace(at, part.size(), with);
  return text;
}

/// In the sources, every public name begins with "bundle_".
std::string with_prefix(const std::string& text, const std::string& prefix) {
  std::string upper = prefix;
  std::ranges::transform(upper, upper.begin(), [](unsigned char letter) { return std::toupper(letter); });
  const std::string renamed = replaced(replaced(text, "bundle_", prefix + "_"), "BUNDLE_", upper + "_");
  return replaced(replaced(renamed, "runtime/bundle/api.h", prefix + "/api.h"), "@PREFIX@", prefix);
}

std::string bucket_table(const Buckets& buckets) {
  return join(buckets.all, "\n", [](const Bucket& bucket) {
    return fmt::format("| {} | {} | {:.1f} {} | {} | {} |", bucket.plan.target.batch, bucket.plan.target.context,
                       bucket.median_us, to_text(bucket.source), bucket.is_tuned ? "tuned" : "default",
                       bucket.ran_on_gpu ? "yes" : "**no**");
  });
}

void add_sources(FileTree& files, const Buckets& buckets, const std::string& prefix, bool is_decoder) {
  for (const EmbeddedFile& file : embedded_files()) {
    if (std::string_view(file.path).starts_with("codegen/")) files[std::string("src/") + file.path] = file.contents;
  }
  const std::map<std::string, std::string> places = {
      {"runtime/bundle/api.h", "include/" + prefix + "/api.h"},
      {"runtime/bundle/self_tests/decoder.cpp", is_decoder ? "test/self_test.cpp" : ""},
      {"runtime/bundle/self_tests/program.cpp", is_decoder ? "" : "test/self_test.cpp"},
      {"export/templates/decoder_use.md.in", is_decoder ? "use" : ""},
      {"export/templates/program_use.md.in", is_decoder ? "" : "use"},
      {"export/templates/ranks.md.in", "ranks"},
      {"export/templates/CMakeLists.txt.in", "CMakeLists.txt"},
      {"export/templates/README.md.in", "README.md"},
      {"export/templates/bundle_torch.py", "python/" + prefix + "_torch.py"},
      {"export/templates/generate.py", is_decoder ? "python/generate.py" : ""}};
  for (const auto& [path, contents] : bundle_sources()) {
    const auto place = places.find(path);
    const bool is_launcher =
        !std::string_view(path).starts_with("runtime/bundle/") && !std::string_view(path).starts_with("export/");
    files[place != places.end() ? place->second : std::string("src/") + path] =
        is_launcher ? contents : with_prefix(contents, prefix);
  }
  if (const Ranks& ranks = buckets.ranks(); ranks.count() > 1) {
    files["use"] += replaced(
        files["ranks"], "@RANKS@",
        fmt::format("{} ranks {}", ranks.count(), ranks.gpus() > 1 ? "with a GPU each" : "that share one GPU"));
  }
  files["README.md"] =
      replaced(replaced(files["README.md"], "@BUCKETS@", bucket_table(buckets)), "@USE@\n", files["use"]);
  for (const char* part : {"use", "ranks", ""}) files.erase(part);
}

/// No plan's proof covers a user's code, so each choice of knobs runs the example on the emulator.
void prove_custom_tiles(const Workload& workload, const Buckets& buckets) {
  std::set<Knobs> choices;
  for (const Bucket& bucket : buckets.all) choices.insert(bucket.plan.changed_knobs());
  for (const Knobs& knobs : choices) proven_kernel(*emulator::make_device(), build_for_emulator, workload, knobs, 1);
}

nlohmann::ordered_json describe_bucket(const Bucket& bucket) {
  const Plan& plan = bucket.plan;
  const Resources resources = parse_resources(compile_cubin(emit_source(plan)).log);
  return {{"tokens", plan.target.batch},
          {"context", plan.target.context},
          {"takes_prompts", plan.family == TileFamily::kWgmma},
          {"source", to_text(bucket.source)},
          {"median_us", std::round(bucket.median_us * 10) / 10},
          {"tuned", bucket.is_tuned},
          {"ran_on_gpu", bucket.ran_on_gpu},
          {"registers", resources.registers},
          {"spill_bytes", resources.spill_bytes},
          {"cubin", stem_of(bucket) + ".cubin"},
          {"knobs", plan.chosen_knobs()}};
}

std::string manifest_text(const Workload& workload, const Buckets& buckets, const std::string& prefix,
                          const FileTree& files) {
  const ModelConfig& config = workload.config;
  const Plan& first = buckets.all.front().plan;
  nlohmann::ordered_json manifest = {
      {"megaloom_bundle", kBundleManifestVersion},
      {"prefix", prefix},
      {"model",
       {{"name", public_name(workload)},
        {"architecture", config.architecture},
        {"parameters", workload.graph.parameters()},
        {"layers", config.layers()},
        {"hidden_size", config.hidden},
        {"intermediate_size", config.intermediate},
        {"heads", config.heads},
        {"kv_heads", config.kv_heads},
        {"head_dim", config.head_dim},
        {"vocab_size", config.vocabulary},
        {"experts", config.mixture.experts},
        {"max_context", config.rope.context},
        {"eos_token_ids", config.stop_tokens}}},
      {"card", {{"name", buckets.card}, {"sms", first.target.workers}, {"architecture", "sm_90a"}}},
      {"toolchain", {{"megaloom", version()}, {"generator", generator_fingerprint()}, {"nvrtc", nvrtc_version()}}},
      {"ranks", first.ranks.count()},
      {"gpus", first.ranks.gpus()},
      {"max_sequences", buckets.max_sequences},
      {"page_tokens", first.kv_page_tokens}};
  if (!workload.graph.is_decoder()) {
    manifest["model"] = {{"name", public_name(workload)}, {"parameters", workload.graph.parameters()}};
    for (const Port& port : workload.graph.inputs) manifest["model"]["inputs"][port.name] = port.shape;
    for (const Port& port : workload.graph.outputs) manifest["model"]["outputs"][port.name] = port.shape;
    for (const char* key : {"max_sequences", "page_tokens"}) manifest.erase(key);
  }
  for (const Bucket& bucket : buckets.all) manifest["buckets"].push_back(describe_bucket(bucket));
  for (const auto& [path, contents] : files) manifest["sha256"][path] = sha256(contents);
  return manifest.dump(2, ' ', false, nlohmann::ordered_json::error_handler_t::replace) + "\n";
}

}  // namespace

std::string public_name(const Workload& workload) {
  std::filesystem::path path = std::filesystem::absolute(workload.argument).lexically_normal();
  while (path.has_relative_path() && (!path.has_filename() || path.filename() == "config.json"))
    path = path.parent_path();
  return path.extension() == ".json" ? path.stem() : path.filename();
}

std::string choose_prefix(const Workload& workload, const std::string& wanted) {
  constexpr std::size_t kLongest = 40;
  constexpr const char* kAllowed = "abcdefghijklmnopqrstuvwxyz0123456789_";
  const auto is_letter = [](char letter) { return letter >= 'a' && letter <= 'z'; };
  if (!wanted.empty()) {
    if (is_letter(wanted[0]) && wanted.size() <= kLongest && wanted.find_first_not_of(kAllowed) == std::string::npos)
      return wanted;
    throw InputError("--prefix '{}' must be a small letter, then up to {} small letters, digits or underscores", wanted,
                     kLongest - 1);
  }
  std::string prefix;
  for (const char letter : lower_case(public_name(workload))) {
    const bool is_kept = letter != '_' && std::string_view(kAllowed).find(letter) != std::string_view::npos;
    if (is_kept || (!prefix.empty() && prefix.back() != '_')) prefix += is_kept ? letter : '_';
  }
  prefix = (prefix.empty() || !is_letter(prefix[0]) ? "model_" + prefix : prefix).substr(0, kLongest);
  return prefix.substr(0, prefix.find_last_not_of('_') + 1);
}

void check_on_gpu(const Workload& workload, Buckets& buckets) {
  runtime::CudaDevice gpu;
  std::vector<Plan> plans;
  plans.reserve(buckets.all.size());
  for (const Bucket& bucket : buckets.all) plans.push_back(bucket.plan);
  check_buckets(gpu, build_for_gpu, workload, plans);
  for (Bucket& bucket : buckets.all) bucket.ran_on_gpu = true;
}

FileTree bundle_files(const Workload& workload, const Buckets& buckets, const std::string& prefix) {
  std::vector<Kernel> kernels(buckets.all.size());
  parallel_for(std::ssize(kernels), [&](int64_t index) { kernels[index] = build_for_gpu(buckets.all[index].plan); });
  if (workload.graph.holds<Custom>()) prove_custom_tiles(workload, buckets);
  FileTree files;
  for (std::size_t index = 0; index < kernels.size(); ++index) {
    const std::string stem = stem_of(buckets.all[index]);
    if (kernels[index].manifest.weight_layout != kernels[0].manifest.weight_layout) {
      throw InputError("the kernels for {} and {} tokens pack their weights differently; pin the same fusions for all",
                       kernels[0].manifest.batch, kernels[index].manifest.batch);
    }
    files[stem + ".cu"] = emit_source(buckets.all[index].plan);
    files[stem + ".cubin"] = kernels[index].image;
    files[stem + ".tables"] = to_bytes(kernels[index].manifest);
  }
  add_sources(files, buckets, prefix, workload.graph.is_decoder());
  files["kernels/description.cpp"] = description_source(workload, buckets, prefix);
  files.merge(workload.graph.is_decoder() ? FileTree{{"test/expected.cpp", expectation_source(workload)}}
                                          : program_expectation(workload));
  files["manifest.json"] = manifest_text(workload, buckets, prefix, files);
  return files;
}

}  // namespace megaloom
