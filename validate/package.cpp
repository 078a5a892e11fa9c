#include "validate/package.h"

#include "codegen/buckets.h"
#include "workloads/draft.h"
#include "workloads/package.h"

namespace megaloom {

std::vector<Plan> plan_drafter(const Workload& workload, const std::vector<Plan>& buckets) {
  const Workload* drafter = drafter_of(workload);
  if (drafter == nullptr) return {};
  // A smaller model has at most two tokens to catch up on, from round to round.
  std::vector<Plan> plans;
  for (const Plan& bucket : buckets) {
    const int tokens = std::max(bucket.target.batch, 2);
    const bool is_needed = bucket.target.batch > 1 || workload.draft->drafter == abi::kSmallerModel;
    if (is_needed && (plans.empty() || plans.back().target.batch < tokens))
      plans.push_back(plan_drafting(drafter->graph, bucket, tokens));
  }
  return plans;
}

Package build_package(KernelBuilder build, const Workload& workload, const std::vector<Plan>& buckets,
                      int max_sequences) {
  // A drafter that costs more could never gain much. It still gets to draft while it is nearly always right.
  constexpr float kHighestCost = 0.5F;
  const std::vector<Plan> drafter = plan_drafter(workload, buckets);
  Package package = make_package(workload, build_all(build, buckets), max_sequences);
  if (!workload.draft) return package;
  const Draft& draft = *workload.draft;
  package.drafting = {draft.drafter, draft.tokens, 0, draft.token_map};
  if (!draft.model) return package;

  package.drafter = {make_package(*draft.model, build_all(build, drafter), max_sequences)};
  for (Kernel& kernel : package.drafter.front().buckets) kernel.manifest.variant = "_draft";
  package.drafting.cost =
      std::min(static_cast<float>(drafter.front().floor_bytes()) / static_cast<float>(buckets.front().floor_bytes()),
               kHighestCost);
  return package;
}

}  // namespace megaloom
