#include "tuner/draft_lengths.h"

#include <cmath>

#include "core/support/log.h"
#include "core/support/statistics.h"
#include "workloads/routing_file.h"

namespace megaloom {
namespace {

/// Times kernels through the trial processes, each once however many rounds have it.
class RoundKernels {
 public:
  RoundKernels(Executor& executor, const BackendChoice& backend, const Workload& workload, const DraftRequest& draft)
      : executor_(executor), backend_(backend), workload_(workload), draft_(draft) {}

  void submit(const Plan& plan) {
    const Job job = job_of(plan);
    if (std::ranges::count(jobs_, job) > 0) return;
    jobs_.push_back(job);
    executor_.submit({Order::Kind::kTime, backend_, job, {job.incumbent}});
  }

  /// Waits for it. Throws if it failed, as `bench` would.
  double median_us(const Plan& plan) {
    const Job job = job_of(plan);
    const auto is_its_own = [&](const Answer& answer) { return answer.order.job == job; };
    while (std::ranges::none_of(answers_, is_its_own)) {
      for (Answer& answer : executor_.collect()) take(std::move(answer));
    }
    const Timing& timing = std::ranges::find_if(answers_, is_its_own)->timings.front();
    if (timing.verdict == Verdict::kOk) return median(timing.samples_us);
    throw Error(timing.verdict == Verdict::kWrongResult ? Failure::kWrongResult : Failure::kBug,
                fmt::format("a round's kernel for {} tokens failed: {}", job.batch, timing.detail));
  }

 private:
  [[nodiscard]] Job job_of(const Plan& plan) const {
    return {.workload = workload_.argument,
            .layers = workload_.kept_layers,
            .precision = workload_.precision,
            .chip = plan.target.chip(),
            .batch = plan.target.batch,
            .context = plan.target.context,
            .routing = routing_to_text(plan.target.routing, plan.graph.routers),
            .resident = resident_knobs(plan.chosen_knobs()),
            .incumbent = plan.changed_knobs(),
            .draft = draft_,
            .duty = plan.target.duty,
            .sequences = plan.target.sequences};
  }

  void take(Answer answer) {
    if (!answer.timings.empty()) return answers_.push_back(std::move(answer));
    if (++lost_ > 2 * jobs_.size()) throw EnvironmentError("the trial processes that time drafts keep getting lost");
    executor_.submit(answer.order);
  }

  Executor& executor_;
  const BackendChoice& backend_;
  const Workload& workload_;
  const DraftRequest& draft_;
  std::vector<Job> jobs_;
  std::vector<Answer> answers_;
  std::size_t lost_ = 0;
};

std::vector<RoundPlans> plan_rounds(const Workload& workload, const Knobs& pinned, const Target& shape, int only) {
  std::vector<RoundPlans> rounds;
  for (int drafts = std::max(only, 1); drafts <= (only > 0 ? only : abi::kMostDrafts); ++drafts) {
    std::optional<RoundPlans> round = plan_round(workload, pinned, shape, drafts);
    if (round && (rounds.empty() || rounds.back().drafts < round->drafts)) rounds.push_back(std::move(*round));
  }
  return rounds;
}

}  // namespace

double DraftTimes::per_token_us(const RoundTimes& round) const {
  double tokens = 0;
  for (int drafts = 0; drafts <= round.drafts; ++drafts) tokens += std::pow(acceptance, drafts);
  return round.round_us() / tokens;
}

const RoundTimes& DraftTimes::best() const {
  const RoundTimes* best = &rounds.front();
  for (const RoundTimes& round : rounds) {
    if (1.01 * per_token_us(round) < per_token_us(*best)) best = &round;
  }
  return *best;
}

std::vector<DraftTimes> time_draft_lengths(Executor& executor, const BackendChoice& backend, const Workload& workload,
                                           const std::vector<Target>& shapes, const Knobs& pinned,
                                           const DraftSettings& settings) {
  std::vector<DraftTimes> all;
  if (!workload.draft) return all;
  if (settings.request.tokens == 0)
    notice("first timing a round of every draft length, whatever the budget; --draft-tokens names just one");
  RoundKernels kernels(executor, backend, workload, settings.request);
  for (const Target& shape : shapes) {
    const std::vector<RoundPlans> rounds = plan_rounds(workload, pinned, shape, settings.request.tokens);
    if (rounds.empty()) continue;
    for (const RoundPlans& round : rounds) {
      kernels.submit(round.check);
      if (round.first_draft) kernels.submit(*round.first_draft);
    }
    DraftTimes& times = all.emplace_back(DraftTimes{shape, settings.acceptance});
    for (const RoundPlans& round : rounds)
      times.rounds.push_back(time_round(round, std::bind_front(&RoundKernels::median_us, &kernels)));
  }
  return all;
}

}  // namespace megaloom
