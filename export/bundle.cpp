#include "export/bundle.h"

#include <nlohmann/json.hpp>

#include "codegen/embedded.h"
#include "codegen/emit.h"
#include "codegen/nvrtc.h"
#include "core/support/activity.h"
#include "core/support/error.h"
#include "core/support/text.h"
#include "core/version.h"
#include "emulator/emulated_device.h"
#include "export/kind.h"
#include "export/sources.h"
#include "runtime/device/cuda_device.h"
#include "validate/checker.h"
#include "validate/package.h"
#include "validate/program_checks.h"

namespace megaloom {
namespace {

constexpr int kBundleManifestVersion = 1;

std::string replaced(std::string text, std::string_view part, std::string_view with) {
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + with.size()))
    text.replace(at, part.size(), with);
  return text;
}

/// Every public name begins with "megaloom_" in the sources, and with "bundle_" in the templates.
std::string with_prefix(const std::string& path, const std::string& text, const std::string& prefix) {
  const auto upper = [](std::string name) {
    std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::toupper(letter); });
    return name;
  };
  const bool is_template = path.starts_with("export/templates/");
  if (!is_template && !path.starts_with("runtime/c/") && !path.starts_with("export/")) return text;
  const std::string mark = is_template ? "bundle_" : "megaloom_";
  const std::string renamed = replaced(replaced(text, mark, prefix + "_"), upper(mark), upper(prefix) + "_");
  return replaced(replaced(renamed, "runtime/c/api.h", prefix + "/api.h"), "@PREFIX@", prefix);
}

std::string bucket_table(const Buckets& buckets) {
  std::string rows = join(buckets.all, "\n", [&](const Bucket& bucket) {
    return fmt::format("| {} | {} | {} | {:.1f} {} | {} | {} |", buckets.chip().arch.name(), bucket.plan.target.batch,
                       bucket.plan.target.context, bucket.median_us, to_text(bucket.source),
                       bucket.is_tuned ? "tuned" : "default", bucket.ran_on_gpu ? "yes" : "**no**");
  });
  for (const Buckets& other : buckets.other_cards) rows += "\n" + bucket_table(other);
  return rows;
}

std::string precision_note(const Precision& precision) {
  std::string note;
  if (!precision.quantize.empty())
    note += fmt::format("The layers' weights are rounded to {} as they are loaded.\n", precision.quantize);
  if (precision.kv_cache != Precision::kUsualCache) note += fmt::format("The KV cache holds {}.\n", precision.kv_cache);
  return note;
}

std::string readme_text(const Precision& precision, const Buckets& buckets, FileTree& parts) {
  const Ranks& ranks = buckets.ranks();
  const std::vector<std::pair<const char*, std::string>> fillings = {
      {"@USE@\n", parts["use"] + (ranks.count() > 1 ? parts["ranks"] : "")},
      {"@RANKS@",
       fmt::format("{} ranks {}", ranks.count(), ranks.gpus() > 1 ? "with a GPU each" : "that share one GPU")},
      {"@BUCKETS@", bucket_table(buckets)},
      {"@PRECISION@\n", precision_note(precision)},
      {"@KV_CACHE@", precision.kv_cache == Precision::kUsualCache ? "bfloat16" : precision.kv_cache}};
  std::string text = parts["README.md"];
  for (const auto& [mark, filling] : fillings) text = replaced(text, mark, filling);
  return text;
}

void add_sources(FileTree& files, const Workload& workload, const Buckets& buckets, const std::string& prefix) {
  for (const EmbeddedFile& file : embedded_files()) {
    if (std::string_view(file.path).starts_with("codegen/")) files[std::string("src/") + file.path] = file.contents;
  }
  std::map<std::string, std::string> places = kind_of(workload).own_sources;
  places.insert({{"runtime/c/api.h", "include/" + prefix + "/api.h"},
                 {"export/self_test/expectation.h", "src/export/self_test/expectation.h"},
                 {"export/self_test/self_test.h", "src/export/self_test/self_test.h"},
                 {"export/templates/ranks.md.in", "ranks"},
                 {"export/templates/CMakeLists.txt.in", "CMakeLists.txt"},
                 {"export/templates/README.md.in", "README.md"},
                 {"export/templates/bundle_api.py", "python/" + prefix + "_api.py"},
                 {"export/templates/bundle_torch.py", "python/" + prefix + "_torch.py"}});
  for (const auto& [path, contents] : bundle_sources()) {
    const bool is_placed = places.contains(path);
    if (!is_placed && std::string_view(path).starts_with("export/")) continue;  // it is for the other kind
    files[is_placed ? places[path] : std::string("src/") + path] = with_prefix(path, contents, prefix);
  }
  for (const auto& [path, contents] : json_headers()) files[std::string("src/") + path] = contents;
  files["README.md"] = readme_text(workload.precision, buckets, files);
  for (const char* part : {"use", "ranks"}) files.erase(part);
}

/// No plan's proof covers a user's code, so each choice of knobs runs the example on the emulator.
void prove_custom_tiles(const Workload& workload, const Buckets& buckets) {
  std::set<Knobs> choices;
  for (const Bucket& bucket : buckets.all) choices.insert(bucket.plan.changed_knobs());
  for (const Knobs& knobs : choices) proven_kernel(*emulator::make_device(), build_for_emulator, workload, knobs, 1);
}

std::vector<Plan> plans_of(const Buckets& buckets) {
  std::vector<Plan> plans(buckets.all.size());
  std::ranges::transform(buckets.all, plans.begin(), &Bucket::plan);
  return plans;
}

nlohmann::ordered_json describe_bucket(const Bucket& bucket, const Manifest& manifest) {
  const Plan& plan = bucket.plan;
  const Resources resources = parse_resources(compile_cubin(plan).log);
  return {{"tokens", plan.target.batch},
          {"context", plan.target.context},
          {"takes_prompts", plan.tiles.takes_chunks},
          {"source", to_text(bucket.source)},
          {"median_us", std::round(bucket.median_us * 10) / 10},
          {"tuned", bucket.is_tuned},
          {"ran_on_gpu", bucket.ran_on_gpu},
          {"registers", resources.registers},
          {"spill_bytes", resources.spill_bytes},
          {"cubin", stem_of(manifest) + ".cubin"},
          {"knobs", plan.chosen_knobs()}};
}

nlohmann::ordered_json describe_card(const Buckets& buckets) {
  return {{"name", buckets.card}, {"sms", buckets.chip().workers}, {"architecture", buckets.chip().arch.name()}};
}

nlohmann::ordered_json describe_buckets(const Buckets& buckets, const Package& package) {
  nlohmann::ordered_json all;
  for (std::size_t index = 0; index < buckets.all.size(); ++index)
    all.push_back(describe_bucket(buckets.all[index], package.buckets[index].manifest));
  return all;
}

/// Compiles one card's kernels, and adds their files.
Package add_kernels(FileTree& files, const Workload& workload, const Buckets& buckets, const std::string& variant) {
  std::vector<Plan> plans = plans_of(buckets);
  Package package = build_package(build_for_gpu, workload, plans, buckets.max_sequences);
  std::ranges::move(plan_drafter(workload, plans), std::back_inserter(plans));
  auto plan = plans.begin();
  for (Kernel* kernel : package.kernels()) {
    kernel->manifest.variant += variant;
    files[stem_of(kernel->manifest) + ".cu"] = emit_source(*plan++);
    files[stem_of(kernel->manifest) + ".cubin"] = kernel->image;
  }
  return package;
}

std::string manifest_text(const Workload& workload, const Buckets& buckets, const Package& package,
                          const std::string& prefix, const FileTree& files) {
  const Plan& first = buckets.all.front().plan;
  nlohmann::ordered_json manifest = {
      {"megaloom_bundle", kBundleManifestVersion},
      {"prefix", prefix},
      {"model", {{"name", public_name(workload)}}},
      {"card", describe_card(buckets)},
      {"toolchain", {{"megaloom", version()}, {"generator", generator_fingerprint()}, {"nvrtc", nvrtc_version()}}},
      {"ranks", first.ranks.count()},
      {"gpus", first.ranks.gpus()}};
  kind_of(workload).describe(workload, package, manifest);
  if (!workload.precision.quantize.empty()) manifest["model"]["quantize"] = workload.precision.quantize;
  manifest["buckets"] = describe_buckets(buckets, package);
  for (std::size_t index = 0; index < buckets.other_cards.size(); ++index) {
    const Buckets& other = buckets.other_cards[index];
    manifest["other_cards"].push_back(
        {{"card", describe_card(other)}, {"buckets", describe_buckets(other, package.other_cards[index])}});
  }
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
  const Activity activity("checking the kernels on the GPU");
  runtime::CudaDevice gpu;
  check_buckets(gpu, build_for_gpu, workload, plans_of(buckets));
  for (Bucket& bucket : buckets.all) bucket.ran_on_gpu = true;
}

FileTree bundle_files(const Workload& workload, const Buckets& buckets, const std::string& prefix) {
  FileTree files;
  Package package = add_kernels(files, workload, buckets, "");
  for (const Buckets& other : buckets.other_cards) {
    const std::string variant = fmt::format("_{}_{}", other.chip().arch.name(), other.chip().workers);
    package.other_cards.push_back(add_kernels(files, workload, other, variant));
  }
  const Activity activity("computing the results that the self-test expects");
  if (workload.graph.holds<Custom>()) prove_custom_tiles(workload, buckets);
  files.merge(expectation_files(workload, package));
  files[kPackageFile] = to_bytes(package);
  files["kernels/linked.cpp"] = linked_source(package, prefix);
  add_sources(files, workload, buckets, prefix);
  files["manifest.json"] = manifest_text(workload, buckets, package, prefix, files);
  return files;
}

}  // namespace megaloom
