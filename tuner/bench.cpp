#include "tuner/bench.h"

#include <array>

#include "core/compile.h"
#include "core/support/statistics.h"

namespace megaloom {
namespace {

constexpr std::array kBaselines = {"graph", "barriers"};

/// The same tiles, launched another way: so without the knobs of events and of the ring.
Knobs baseline_knobs(const Plan& plan, const char* launch) {
  Knobs knobs = plan.chosen_knobs();
  std::erase_if(knobs, [](const auto& knob) {
    return knob.first.ends_with("signal") || knob.first == "ring_pages" || knob.first == "pages_in_flight";
  });
  knobs["launch"] = launch;
  return knobs;
}

}  // namespace

std::vector<Plan> baselines_of(const Workload& workload, const Plan& plan) {
  std::vector<Plan> plans;
  plans.reserve(kBaselines.size());
  for (const char* launch : kBaselines)
    plans.push_back(compile(workload.graph, baseline_knobs(plan, launch), plan.target));
  return plans;
}

BenchResult bench(Backend& backend, Evaluator& evaluator, const Workload& workload, std::vector<Plan> contenders) {
  const std::size_t count = contenders.size();
  std::vector<Plan> plans = std::move(contenders);
  for (Plan& baseline : baselines_of(workload, plans.front())) plans.push_back(std::move(baseline));
  const Comparison comparison = evaluator.compare(plans);

  std::size_t winner = 0;
  double to_beat = median(comparison.samples[0]) - median_deviation(comparison.samples[0]);
  for (std::size_t index = 1; index < count; ++index) {
    if (median(comparison.samples[index]) >= to_beat) continue;
    winner = index;
    to_beat = median(comparison.samples[index]);
  }

  const Plan& plan = plans[winner];
  BenchResult result = {.batch = plan.target.batch,
                        .context = plan.target.context,
                        .sequences = plan.target.sequence_count(),
                        .knobs = plan.chosen_knobs(),
                        .changed_knobs = plan.changed_knobs(),
                        .floor_bytes = plan.floor_bytes(),
                        .floor_us = static_cast<double>(plan.floor_bytes()) / backend.bytes_per_us(),
                        .median_us = median(comparison.samples[winner]),
                        .first_contender_us = median(comparison.samples[0]),
                        .baselines = comparison.libraries};
  for (std::size_t index = 0; index < kBaselines.size(); ++index) {
    result.baselines[kBaselines.at(index)] = median(comparison.samples[count + index]);
  }
  return result;
}

}  // namespace megaloom
