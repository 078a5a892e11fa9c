#include "codegen/buckets.h"

#include <algorithm>
#include <set>

#include "core/compile.h"
#include "core/support/error.h"
#include "core/support/parallel.h"

namespace megaloom {
namespace {

std::set<int> usual_sizes(const BucketShape& shape) {
  const int sequences = shape.decode.batch;
  // The largest must take chunks, which the mma tiles do only if they are planned for more tokens than sequences.
  const int fewest = std::max(sequences, kMmaTokens) + (sequences <= kMaxNarrowBatch ? 1 : 0);
  const int largest = shape.chunk > 1 ? std::max(shape.chunk, fewest) : sequences;
  const int decoded = std::max(sequences, std::min(sequences * (shape.drafts + 1), abi::kMostChecked));
  std::set<int> sizes = {sequences, decoded, largest};
  for (const int size : {1, shape.drafts > 0 ? shape.drafts + 1 : 4, 8, 16, 32, 64, 128, 256, 512, 1024}) {
    if (size < (size <= kMaxNarrowBatch ? decoded : largest)) sizes.insert(size);
  }
  return sizes;
}

Target step_of(const BucketShape& shape, int tokens) {
  Target step = shape.decode;
  step.batch = tokens;
  if (tokens <= shape.decode.batch) return step;
  const bool is_prompt = tokens > shape.decode.batch * (shape.drafts + 1);
  // A prompt needs a context as long as itself.
  return {.workers = step.workers,
          .arch = step.arch,
          .batch = tokens,
          .context = is_prompt ? std::max(step.context, shape.chunk) : step.context,
          .sequences = shape.decode.batch};
}

/// The same step for a kernel that checks up to so many drafts of each sequence.
Target checking_step(Target step, int drafts) {
  step.duty = Target::Duty::kChecks;
  // Past the mma tiles, a batch's kernel takes chunks as it is.
  if (step.batch <= (step.has_prompts() ? abi::kMostChecked : kMaxNarrowBatch))
    step.sequences = std::min(step.sequence_count(), static_cast<int>(ceil_div(step.batch, drafts + 1)));
  return step;
}

/// A step with no winner still shares the winners' cache.
Plan plan_leniently(const Graph& graph, const Knobs& pinned, const Target& step, const std::vector<TunedStep>& tuned) {
  Target alike = step;
  if (step.checks_drafts()) alike.sequences = 0;  // its matmuls are those of a batch of as many tokens
  if (const TunedStep* winner = tuned_for(tuned, alike)) return compile_leniently(graph, pinned, step, winner->knobs);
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
    if (shape.drafts > 0) {
      plans[index] = plan_leniently(graph, pinned, checking_step(step, shape.drafts), tuned);
    } else {
      plans[index] = step.batch == strict ? asked : plan_leniently(graph, pinned, step, tuned);
    }
  });
  return plans;
}

Plan plan_check(const Graph& graph, const Knobs& pinned, const Target& batch, int drafts,
                const std::vector<TunedStep>& tuned) {
  Target step = batch;
  step.sequences = batch.batch;
  step.batch *= drafts + 1;
  return plan_leniently(graph, pinned, checking_step(step, drafts), tuned);
}

Plan plan_drafting(const Graph& drafter, const Plan& model, int tokens) {
  if (model.ranks.count() > 1 || model.mode == LaunchMode::kGraph)
    throw InputError(
        "a draft model needs one rank and a persistent kernel; --draft ngram also runs with --tp and launch=graph");
  Target step = Target::on(model.target.chip(), tokens, model.target.context);
  step.sequences = std::min(model.target.sequence_count(), tokens - 1);
  step.duty = Target::Duty::kDrafts;
  return compile(drafter, {{"kv_page", std::to_string(model.kv_page_tokens)}}, step);
}

}  // namespace megaloom
