#include "profiler/measure/bench.h"

#include <set>

#include "core/compile.h"
#include "core/support/statistics.h"

namespace megaloom {
namespace {

std::vector<const char*> baseline_launches(const Plan& plan) {
  if (plan.ranks.count() > 1) return {"barriers"};
  return {"graph", "barriers"};
}

/// The same tiles, launched another way: so without the knobs of events, of scheduling and of the ring.
Knobs baseline_knobs(const Plan& plan, std::string_view launch) {
  Knobs knobs = plan.chosen_knobs();
  std::erase_if(knobs, [&](const auto& knob) {
    return knob.first.ends_with("signal") || knob.first.ends_with(".events") || knob.first.ends_with("placement") ||
           knob.first.ends_with("scheduler") || knob.first == "queue_shards" || knob.first == "early_push" ||
           knob.first == "ring_pages" || knob.first == "pages_in_flight" || knob.first == "transfer_workers" ||
           (plan.transfer_workers > 0 && knob.first.ends_with(".waves")) ||
           (launch == "graph" && knob.first.ends_with(".hold"));
  });
  return knobs;
}

}  // namespace

std::vector<Plan> baselines_of(const Workload& workload, const Plan& plan) {
  std::vector<Plan> plans;
  for (const char* launch : baseline_launches(plan))
    plans.push_back(compile_leniently(workload.graph, {{"launch", launch}}, plan.target, baseline_knobs(plan, launch)));
  return plans;
}

BenchResult result_of(const Plan& plan, const std::vector<double>& samples, double bytes_per_us) {
  BenchResult result = {.batch = plan.target.batch,
                        .context = plan.target.context,
                        .sequences = plan.target.sequence_count(),
                        .knobs = plan.chosen_knobs(),
                        .changed_knobs = plan.changed_knobs(),
                        .floor_bytes = plan.floor_bytes(),
                        .floor_us = static_cast<double>(plan.floor_bytes()) / bytes_per_us,
                        .median_us = median(samples),
                        .noisy = relative_spread(samples) > kNoisySpread};
  if (!plan.keys.empty()) {
    result.routing = plan.target.routing.name();
    for (const auto& [tensor, keys] : plan.keys)
      result.experts_touched += std::ssize(std::set(keys.begin(), keys.end()));
  }
  return result;
}

BenchResult bench(Backend& backend, const Workload& workload, const Plan& plan) {
  std::vector<Plan> plans = baselines_of(workload, plan);
  plans.insert(plans.begin(), plan);
  // First, because a GPU reads slower for a while after a large model has been freed.
  backend.measure_read_rate();
  const Comparison comparison = backend.evaluator(workload, plan)->compare(plans);
  BenchResult result = result_of(plan, comparison.samples[0], backend.machine().bytes_per_us);
  result.baselines = comparison.libraries;
  for (std::size_t index = 1; index < plans.size(); ++index)
    result.baselines[plans[index].chosen_knobs().at("launch")] = median(comparison.samples[index]);
  return result;
}

}  // namespace megaloom
