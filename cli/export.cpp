#include "export/export.h"
#include "cli/report.h"
#include "cli/selection.h"
#include "core/support/log.h"
#include "core/support/text.h"

namespace megaloom::cli {
namespace {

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
  fmt::print("\n");
  for (const Buckets& other : buckets.other_cards) print_buckets(options, other, prefix);
}

}  // namespace

void export_bundle(const Options& options) {
  const ExportSettings settings = {.folder = options.output,
                                   .force = options.force,
                                   .inputs = {options.winners, options.target, options.routing},
                                   .prefix = options.prefix,
                                   .backend = choose_backend(options),
                                   .needs_gpus = !options.device.empty(),
                                   .pinned = options.pinned,
                                   .chunk = options.chunk,
                                   .shape = options.shapes(),
                                   .database = options.winners};
  const auto [buckets, prefix, manifest] = megaloom::export_bundle(select_workload(options), settings);
  std::vector<Bucket> all = buckets.all;
  for (const Buckets& other : buckets.other_cards) std::ranges::copy(other.all, std::back_inserter(all));
  if (const auto unproven = std::ranges::count(all, false, &Bucket::ran_on_gpu); unproven > 0) {
    notice(fmt::format(
        "{} of {} kernels have not run on a GPU: their plans are verified and their times predicted; run the self-test",
        unproven, all.size()));
  }
  if (options.json) return print_json(Json::parse(manifest));
  print_buckets(options, buckets, prefix);
  fmt::print("cmake -S {0} -B {1} && cmake --build {1} -j && ctest --test-dir {1} --output-on-failure\n",
             shell_quoted(options.output), shell_quoted(options.output + "/build"));
}

}  // namespace megaloom::cli
