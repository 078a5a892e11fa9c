#include "profiler/measure/rounds.h"

#include <cmath>

#include "codegen/buckets.h"
#include "core/compile.h"
#include "core/support/error.h"
#include "core/support/statistics.h"
#include "profiler/measure/profile.h"
#include "profiler/trace/rounds.h"
#include "validate/package.h"
#include "workloads/draft.h"

namespace megaloom {
namespace {

int drafts_at(const Workload& workload, const Target& plain) {
  return std::max(std::min({most_drafts(workload), abi::kMostChecked / plain.batch - 1, plain.context - 1}), 0);
}

Plan plan_check(const Workload& workload, const Plan& plain, int drafts) {
  Target step = plain.target;
  step.sequences = step.batch;
  step.batch *= drafts + 1;
  return compile_leniently(workload.graph, plain.changed_knobs(), checking_step(step, drafts));
}

/// With the rows of the check for a head, and two for each sequence for a smaller model.
Plan plan_first_draft(const Workload& workload, const Workload& drafter, const Plan& check) {
  if (workload.draft->drafter == abi::kFeatureHead) return plan_drafter(workload, {check}).front();
  return plan_drafting(drafter.graph, check, 2 * check.target.sequences);
}

}  // namespace

RoundTimes time_round(Backend& backend, const Workload& workload, const Plan& plain) {
  RoundTimes times = {drafts_at(workload, plain.target)};
  if (times.drafts == 0) return times;
  const auto time = [&](const Workload& model, const Plan& plan) {
    return median(backend.evaluator(model, plan)->time(plan, INFINITY));
  };
  const Plan check = plan_check(workload, plain, times.drafts);
  times.check_us = time(workload, check);
  if (const std::optional<Workload>& drafter = workload.draft->model)
    times.drafting_us = times.drafts * time(*drafter, plan_first_draft(workload, *drafter, check));
  return times;
}

trace::Trace profile_round(Backend& backend, const Workload& workload, const Plan& plain, int steps) {
  const int drafts = drafts_at(workload, plain.target);
  if (drafts == 0)
    throw InputError("a batch of {} at a context of {} gets no drafts; drop --draft", plain.target.batch,
                     plain.target.context);
  const Plan check = plan_check(workload, plain, drafts);
  // With no baselines: their counters would end CUPTI's timing, which the second trace needs.
  const auto record = [&](const Workload& model, const Plan& plan) {
    require_timeline(plan);
    return with_provenance(backend.evaluator(model, plan)->trace(plan, {}, steps), backend.machine(), model);
  };
  backend.measure_read_rate();
  trace::Trace round = record(workload, check);
  if (const std::optional<Workload>& drafter = workload.draft->model)
    round = trace::join_round(record(*drafter, plan_first_draft(workload, *drafter, check)), drafts, round);
  round.provenance.drafts = drafts;
  return with_provenance(std::move(round), backend.machine(), workload);
}

}  // namespace megaloom
