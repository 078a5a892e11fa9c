#pragma once

// Which plans serve the steps of a model. `run`, `bench --requests` and `export` all choose them here.

#include "core/ir/plan.h"

namespace megaloom {

/// The knobs that won a tune, and the step that they won at.
struct TunedStep {
  Target target;
  Knobs knobs;
};

struct BucketShape {
  Target decode;   ///< a step in which every sequence that may run takes one token
  int chunk = 1;   ///< tokens of the largest step, which prompts fill; 1 for none
  int drafts = 0;  ///< of a sequence, at most
};

/// The winner whose kernel takes steps of this size, if any: it also serves the batches just below its own. `tuned` is
/// in order of batch, here and below.
const TunedStep* tuned_for(const std::vector<TunedStep>& tuned, const Target& step);

/// With its winner's knobs, or else the defaults. The pins override single knobs, and must suit.
Plan plan_step(const Graph& graph, const Knobs& pinned, const Target& step, const std::vector<TunedStep>& tuned = {});

/// Plans for every step of a shape, smallest first: a step runs on the first that fits it. They are the winners, and
/// default plans for the sizes between those. The pins must suit the largest winner, or without one the full batch.
/// They also apply to the other buckets, wherever they are valid there.
std::vector<Plan> plan_buckets(const Graph& graph, const Knobs& pinned, const BucketShape& shape,
                               const std::vector<TunedStep>& tuned = {});

/// The bucket that checks so many drafts of each sequence of a batch.
Plan plan_check(const Graph& graph, const Knobs& pinned, const Target& batch, int drafts,
                const std::vector<TunedStep>& tuned = {});

/// A drafter's plan for the step of one of the model's, whose page table it shares. It always takes chunks.
Plan plan_drafting(const Graph& drafter, const Plan& model, int tokens);

}  // namespace megaloom
