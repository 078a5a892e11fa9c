#include "profiler/measure/rounds.h"

#include <cmath>

#include "core/support/statistics.h"
#include "profiler/measure/profile.h"
#include "profiler/trace/rounds.h"
#include "workloads/draft.h"

namespace megaloom {

std::optional<RoundPlans> plan_round(const Workload& workload, const Knobs& pinned, const Target& batch,
                                     int most_drafts, const std::vector<TunedStep>& tuned) {
  const int drafts = std::min({most_drafts, abi::kMostChecked / batch.batch - 1, batch.context - 1});
  if (drafts <= 0) return std::nullopt;
  RoundPlans round = {drafts, plan_check(workload.graph, pinned, batch, drafts, tuned)};
  if (const Workload* drafter = drafter_of(workload)) {
    // A head has the rows of the check, and a smaller model two for each sequence.
    const bool is_head = workload.draft->drafter == abi::kFeatureHead;
    round.first_draft = plan_drafting(drafter->graph, round.check, (is_head ? drafts + 1 : 2) * batch.batch);
  }
  return round;
}

RoundTimes time_round(const RoundPlans& round, const std::function<double(const Plan&)>& median_us) {
  return {round.drafts, median_us(round.check), round.first_draft ? round.drafts * median_us(*round.first_draft) : 0};
}

RoundTimes time_round(Backend& backend, const Workload& workload, const RoundPlans& round) {
  return time_round(round, [&](const Plan& plan) {
    const Workload& model = plan.target.duty == Target::Duty::kDrafts ? *drafter_of(workload) : workload;
    return median(backend.evaluator(model, plan)->time(plan, INFINITY));
  });
}

trace::Trace profile_round(Backend& backend, const Workload& workload, const RoundPlans& round, int steps) {
  // With no baselines: their counters would end CUPTI's timing, which the second trace needs.
  const auto record = [&](const Workload& model, const Plan& plan) {
    require_timeline(plan);
    return with_provenance(backend.evaluator(model, plan)->trace(plan, {}, steps), backend.machine(), model);
  };
  backend.measure_read_rate();
  trace::Trace whole = record(workload, round.check);
  if (round.first_draft)
    whole = trace::join_round(record(*drafter_of(workload), *round.first_draft), round.drafts, whole);
  whole.provenance.drafts = round.drafts;
  return with_provenance(std::move(whole), backend.machine(), workload);
}

}  // namespace megaloom
