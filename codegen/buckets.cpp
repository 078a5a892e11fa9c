#include "codegen/buckets.h"

#include <algorithm>
#include <set>

#include "core/compile.h"
#include "core/support/parallel.h"

namespace megaloom {
namespace {

std::set<int> usual_sizes(const BucketShape& shape) {
  const int sequences = shape.decode.batch;
  // The largest must take chunks, which the mma tiles do only if they are planned for more tokens than sequences.
  const int fewest = std::max(sequences, kMmaTokens) + (sequences <= kMaxNarrowBatch ? 1 : 0);
  const int largest = shape.chunk > 1 ? std::max(shape.chunk, fewest) : sequences;
  std::set<int> sizes = {sequences, largest};
  for (const int size : {1, 4, 8, 16, 32, 64, 128, 256, 512, 1024}) {
    if (size < (size <= kMaxNarrowBatch ? sequences : largest)) sizes.insert(size);
  }
  return sizes;
}

Target step_of(const BucketShape& shape, int tokens) {
  Target step = shape.decode;
  step.batch = tokens;
  if (tokens <= shape.decode.batch) return step;
  // A prompt needs a context as long as itself.
  return {.workers = step.workers,
          .arch = step.arch,
          .batch = tokens,
          .context = std::max(step.context, shape.chunk),
          .sequences = shape.decode.batch};
}

/// A step with no winner still shares the winners' cache.
Plan plan_leniently(const Graph& graph, const Knobs& pinned, const Target& step, const std::vector<TunedStep>& tuned) {
  if (const TunedStep* winner = tuned_for(tuned, step)) return compile_leniently(graph, pinned, step, winner->knobs);
  return compile_leniently(graph, pinned, step, tuned.empty() ? Knobs() : resident_knobs(tuned.front().knobs));
}

}  // namespace

const TunedStep* tuned_for(const std::vector<TunedStep>& tuned, const Target& step) {
  const auto above = std::ranges::find_if(tuned, [&](const TunedStep& one) { return one.target.batch >= step.batch; });
  const bool serves = above != tuned.end() && step.sequence_count() == step.batch &&
                      above->target.batch < 2 * step.batch &&
                      (above->target.batch > kMmaTokens) == (step.batch > kMmaTokens);
  return serves ? &*above : nullptr;
}

Plan plan_step(const Graph& graph, const Knobs& pinned, const Target& step, const std::vector<TunedStep>& tuned) {
  Knobs knobs = pinned;
  if (!tuned.empty()) knobs.merge(plan_leniently(graph, pinned, step, tuned).changed_knobs());
  return compile(graph, knobs, step);
}

std::vector<Plan> plan_buckets(const Graph& graph, const Knobs& pinned, const BucketShape& shape,
                               const std::vector<TunedStep>& tuned) {
  std::map<int, Target> by_size;
  int strict = shape.decode.batch;
  for (const auto& [target, knobs] : tuned) {
    if (target.batch > shape.decode.batch) break;
    Target& own = by_size.emplace(strict = target.batch, target).first->second;
    std::tie(own.workers, own.arch) = std::tie(shape.decode.workers, shape.decode.arch);
  }
  for (const int tokens : usual_sizes(shape)) {
    const Target step = step_of(shape, tokens);
    const TunedStep* winner = tuned_for(tuned, step);
    if (winner == nullptr || winner->target.batch > shape.decode.batch) by_size.emplace(tokens, step);
  }
  // First, so that a refusal names what the user asked for.
  const Plan asked = plan_step(graph, pinned, by_size.at(strict), tuned);
  std::vector<Plan> plans(by_size.size());
  parallel_for(std::ssize(plans), [&](int64_t index) {
    const Target& step = std::next(by_size.begin(), index)->second;
    plans[index] = step.batch == strict ? asked : plan_leniently(graph, pinned, step, tuned);
  });
  return plans;
}

}  // namespace megaloom
