#include "cli/report.h"
#include "cli/selection.h"
#include "core/support/log.h"
#include "core/support/text.h"
#include "export/bundle.h"
#include "runtime/device/cuda_device.h"

namespace megaloom::cli {
namespace {

Buckets select_buckets(const Options& options, const Workload& workload, const std::string& target) {
  Calibration card;
  if (target.empty()) {
    const runtime::CudaDevice gpu;
    card = calibration_for(gpu.name());
    card.name = gpu.name();
    card.workers = gpu.workers();
  } else {
    card = open_calibration(target);
  }
  card.link = options.link;
  if (options.winners.empty()) {
    Target largest = only_one(select_targets(options, workload, card.workers));
    if (options.batches.empty() && !workload.graph.is_decoder()) largest.batch = workload.graph.most_tokens();
    return default_buckets(workload, options.pinned, largest, {card, options.chunk});
  }
  Database database(options.winners, Database::Mode::kRead);
  const bool is_any_card = !target.empty() && options.target.empty();
  return winning_buckets(workload, database, is_any_card ? "" : card.name, options.chunk, options.pinned, options.link);
}

/// A bundle for several GPUs may be written where there are fewer, unless --device insists on a check.
bool has_gpus_for(const Options& options, const Ranks& ranks) {
  const int gpus = runtime::CudaDevice::count();
  if (std::ranges::max(ranks.devices) < gpus || !options.device.empty()) return true;
  notice(fmt::format("the ranks are on GPUs {}, and this machine shows {}", join(ranks.devices, ","), gpus));
  return false;
}

void print_buckets(const Options& options, const Buckets& buckets, const std::string& prefix) {
  fmt::print("{}\n\n{:>6} {:>8} {:>22}  {:12} {}\n",
             one_line(fmt::format("Wrote {} for {}, with the prefix {}", options.output, buckets.card, prefix)),
             "tokens", "context", "step", "ran on a GPU", "changed knobs");
  for (const Bucket& bucket : buckets.all) {
    const Plan& plan = bucket.plan;
    fmt::print("{:>6} {:>8} {:>22}  {:12} {}\n", plan.target.batch, context_cell(plan.graph, plan.target.context),
               fmt::format("{:.1f} us {}", bucket.median_us, to_text(bucket.source)), bucket.ran_on_gpu ? "yes" : "no",
               plan.changed_knobs().empty() ? "default" : to_text(plan.changed_knobs()));
  }
  fmt::print("\ncmake -S {0} -B {1} && cmake --build {1} -j && ctest --test-dir {1} --output-on-failure\n",
             shell_quoted(options.output), shell_quoted(options.output + "/build"));
}

}  // namespace

void export_bundle(const Options& options) {
  const Workload workload = select_workload(options);
  const std::string prefix = choose_prefix(workload, options.prefix);
  check_bundle_folder(options.output, workload, {options.winners, options.target}, options.force);
  const std::string target = choose_backend(options).target;
  Buckets buckets = select_buckets(options, workload, target);
  for (const std::string& text : buckets.notices) notice(text);
  if (target.empty() && has_gpus_for(options, buckets.ranks())) check_on_gpu(workload, buckets);
  const FileTree files = bundle_files(workload, buckets, prefix);
  write_bundle(options.output, files, options.force);

  if (const auto unproven = std::ranges::count(buckets.all, false, &Bucket::ran_on_gpu); unproven > 0) {
    notice(fmt::format(
        "{} of {} kernels have not run on a GPU: their plans are verified and their times predicted; run the self-test",
        unproven, buckets.all.size()));
  }
  if (options.json) return print_json(Json::parse(files.at("manifest.json")));
  print_buckets(options, buckets, prefix);
}

}  // namespace megaloom::cli
