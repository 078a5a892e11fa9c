#include "export/buckets.h"

#include "core/support/error.h"
#include "export/kind.h"
#include "profiler/simulator/simulator.h"
#include "workloads/draft.h"

namespace megaloom {
namespace {

bool is_overridden(const Knobs& stored, const Knobs& pinned, const Plan& plan) {
  const auto differences = differing_knobs(stored, plan.chosen_knobs());
  return std::ranges::any_of(pinned, [&](const auto& pin) { return differences.contains(pin.first); });
}

}  // namespace

Buckets plan_bundle(const Workload& workload, const Knobs& pinned, const Target& decode, const Calibration& card,
                    int chunk, const std::vector<TunedStep>& tuned) {
  chunk = workload.graph.has_cache() ? static_cast<int>(std::min<int64_t>(chunk, workload.config.rope.context)) : 1;
  Buckets buckets = {card.name, decode.batch};
  for (Plan& plan : plan_buckets(workload.graph, pinned, {decode, chunk, most_drafts(workload)}, tuned)) {
    const double time = predict(plan, card);
    buckets.all.push_back({std::move(plan), Source::kPredicted, time});
  }
  return buckets;
}

Buckets winning_buckets(const Workload& workload, Database& database, const WinnerQuery& query, int chunk) {
  const Winners winners = find_winners(database, workload, query);
  Calibration card = calibration_for(winners.card, winners.steps.back().target.arch);
  card.name = winners.card;
  card.link = query.link;
  Target largest = winners.steps.back().target;
  const BundleKind kind = kind_of(workload);
  largest.batch = kind.usual_batch(workload.graph, largest.batch);
  Buckets buckets = plan_bundle(workload, query.pinned, largest, card, chunk, winners.steps);
  if (buckets.all.size() > kind.most_kernels) {
    throw InputError("{}: its winners make {} kernels, and a bundle holds {}; tune fewer batches", database.path(),
                     buckets.all.size(), kind.most_kernels);
  }

  for (const StoredStudy& study : winners.left_out) {
    buckets.notices.push_back(
        fmt::format("study {} is left out: a bundle has one kernel for batch {}", study.id, study.key.batch));
  }
  for (Bucket& bucket : buckets.all) {
    const TunedStep* step = tuned_for(winners.steps, bucket.plan.target);
    if (step == nullptr) continue;
    const StoredStudy& study = winners.studies[step - winners.steps.data()];
    bucket.is_tuned = true;
    if (study.key.generator != current_generator()) {
      buckets.notices.push_back(
          fmt::format("another version of Megaloom tuned study {}: its knobs are used, but not its time", study.id));
    } else if (!is_overridden(step->knobs, query.pinned, bucket.plan)) {
      std::tie(bucket.source, bucket.median_us) = std::tie(study.key.source, study.winner_us);
      bucket.ran_on_gpu = study.key.source == Source::kMeasured;
    }
  }
  return buckets;
}

}  // namespace megaloom
