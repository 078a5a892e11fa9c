#include "tuner/traffic.h"

#include <cmath>

#include "core/support/error.h"
#include "core/support/parallel.h"
#include "profiler/simulator/simulator.h"

namespace megaloom {
namespace {

struct Sequence {
  int64_t prompt_left;
  int64_t output_left;
  int64_t length = 0;
  int64_t taking = 0;  ///< tokens, in this step
};

/// Returns the step's tokens.
int64_t share_out_step(std::vector<Sequence>& running, int chunk) {
  int64_t tokens = std::ranges::count(running, 0, &Sequence::prompt_left);
  for (Sequence& sequence : running) {
    sequence.taking = sequence.prompt_left == 0 ? 1 : std::clamp<int64_t>(chunk - tokens, 0, sequence.prompt_left);
    if (sequence.prompt_left > 0) tokens += sequence.taking;
  }
  return tokens;
}

/// The steps until some sequence would take another number of tokens, or end.
int64_t steps_alike(const std::vector<Sequence>& running) {
  int64_t steps = INT64_MAX;
  for (const Sequence& sequence : running) {
    if (sequence.taking > 0)
      steps = std::min(steps, sequence.prompt_left > 0 ? sequence.prompt_left / sequence.taking : sequence.output_left);
  }
  return steps;
}

/// Returns the mean length of the sequences over these steps.
double run_steps(std::vector<Sequence>& running, int64_t steps) {
  double mean_length = 0;
  for (Sequence& sequence : running) {
    mean_length += static_cast<double>(2 * sequence.length + sequence.taking * (steps + 1)) /
                   static_cast<double>(2 * running.size());
    sequence.length += sequence.taking * steps;
    const int64_t prefilled = std::min(sequence.prompt_left, sequence.taking * steps);
    sequence.prompt_left -= prefilled;
    if (sequence.prompt_left == 0) sequence.output_left -= prefilled > 0 ? 1 : steps;  // a prompt's end gives a token
  }
  std::erase_if(running, [](const Sequence& sequence) { return sequence.output_left <= 0; });
  return mean_length;
}

/// A power of two, so that like traffic adds to the same studies.
int round_context(double context, const Workload& workload) {
  const double rounded = std::exp2(std::round(std::log2(std::max(context, 1.0))));
  return static_cast<int>(std::min(rounded, static_cast<double>(workload.config.rope.context)));
}

int usual_context(const std::vector<RecordedRequest>& requests, const Workload& workload) {
  double steps = 0;
  double positions = 0;
  for (const RecordedRequest& request : requests) {
    steps += request.output_tokens;
    positions += request.output_tokens * (request.prompt_tokens + request.output_tokens / 2.0);
  }
  return round_context(positions / steps, workload);
}

}  // namespace

std::vector<BucketUse> play_traffic(const std::vector<RecordedRequest>& requests,
                                    const std::vector<TimedBucket>& buckets, int sequences, int chunk) {
  std::vector<BucketUse> uses(buckets.size());
  std::vector<Sequence> running;
  double now_us = 0;
  for (auto next = requests.begin(); next != requests.end() || !running.empty();) {
    const auto may_admit = [&] { return next != requests.end() && std::ssize(running) < sequences; };
    if (running.empty()) now_us = std::max(now_us, next->arrival_seconds * 1e6);
    for (; may_admit() && next->arrival_seconds * 1e6 <= now_us; ++next)
      running.push_back({next->prompt_tokens, next->output_tokens});

    const auto bucket = std::ranges::lower_bound(buckets, share_out_step(running, chunk), {}, &TimedBucket::tokens);
    int64_t steps = steps_alike(running);
    if (may_admit())
      steps = std::clamp<int64_t>(std::llround(std::ceil((next->arrival_seconds * 1e6 - now_us) / bucket->step_us)), 1,
                                  steps);
    now_us += static_cast<double>(steps) * bucket->step_us;
    BucketUse& use = uses[bucket - buckets.begin()];
    use.steps += steps;
    use.context +=
        (run_steps(running, steps) - use.context) * static_cast<double>(steps) / static_cast<double>(use.steps);
  }
  return uses;
}

TrafficShapes shapes_of_traffic(const std::vector<RecordedRequest>& requests, const Workload& workload,
                                const Knobs& pinned, BucketShape shape, const Calibration& card) {
  constexpr double kRarest = 0.01;
  shape.decode.context = usual_context(requests, workload);
  const std::vector<Plan> plans = plan_buckets(workload.graph, pinned, shape);
  std::vector<TimedBucket> buckets(plans.size());
  parallel_for(std::ssize(plans),
               [&](int64_t index) { buckets[index] = {plans[index].target.batch, predict(plans[index], card)}; });
  const std::vector<BucketUse> uses = play_traffic(requests, buckets, shape.decode.batch, shape.chunk);

  double steps = 0;
  for (const BucketUse& use : uses) steps += static_cast<double>(use.steps);
  TrafficShapes shapes;
  // From the largest, which is kept however rare: a bundle of the winners serves no larger batch than theirs.
  for (std::size_t index = plans.size(); index-- > 0;) {
    Target target = plans[index].target;
    const double share = static_cast<double>(uses[index].steps) / steps;
    if (target.batch > shape.decode.batch) {
      shapes.prefill_share += share;
    } else if (share >= kRarest || (share > 0 && shapes.targets.empty())) {
      target.context = round_context(uses[index].context, workload);
      shapes.targets.insert(shapes.targets.begin(), target);
      shapes.weights.insert(shapes.weights.begin(), share);
    }
  }
  if (shapes.targets.empty())
    throw InputError("every step of these requests prefills, and only decoding steps are tuned");
  return shapes;
}

}  // namespace megaloom
