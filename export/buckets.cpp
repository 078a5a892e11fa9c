#include "export/buckets.h"

#include <ranges>

#include "core/compile.h"
#include "core/support/error.h"
#include "core/support/parallel.h"
#include "db/studies/study.h"
#include "profiler/measure/engine.h"
#include "profiler/simulator/simulator.h"
#include "workloads/routing_file.h"

namespace megaloom {
namespace {

Bucket predicted_bucket(Plan plan, const Calibration& card) {
  const double time = predict(plan, card);
  return {std::move(plan), Source::kPredicted, time};
}

/// "NVIDIA H200, 132 SMs"
std::pair<std::string, int> card_and_workers(const Database& database, const Study& study) {
  const std::size_t comma = study.device.rfind(", ");
  const long workers = comma == std::string::npos ? 0 : std::strtol(&study.device[comma + 2], nullptr, 10);
  if (workers < 1 || workers > 1024)
    throw InputError("{}: '{}' is no card that Megaloom stored", database.path(), study.device);
  return {study.device.substr(0, comma), workers};
}

/// By batch. Among contexts, the one with the most weight, and then the longest.
std::map<int, StoredStudy> winners_by_batch(const Workload& workload, Database& database, const std::string& device,
                                            const Knobs& placement, std::vector<std::string>& notices) {
  const std::string graph = study_of(workload, {}, {}, placement).graph;
  std::vector<StoredStudy> studies = database.studies();
  std::erase_if(studies, [&](const StoredStudy& study) {
    return study.winner == 0 || study.key.graph != graph || study.key.device.find(device) == std::string::npos;
  });
  if (studies.empty()) {
    throw InputError(
        "{}: has no winner for {}{}{}; run tune first, with the same --layers and ranks, or export without --db",
        database.path(), workload.name, placement.empty() ? "" : " with " + to_text(placement),
        device.empty() ? "" : " on " + device);
  }
  const Study lead = std::ranges::max(studies, {}, [](const StoredStudy& study) {
                       return std::pair(study.key.source == Source::kMeasured, study.id);
                     }).key;
  const auto rank = [&](const StoredStudy& study) {
    return std::tuple(study.key.generator == current_generator(), study.origin.weight, study.key.context, study.id);
  };
  std::map<int, StoredStudy> winners;
  for (StoredStudy& study : studies) {
    if (study.key.device != lead.device || study.key.source != lead.source) continue;
    const auto [holder, is_first] = winners.try_emplace(study.key.batch, study);
    if (is_first) continue;
    if (rank(study) > rank(holder->second)) std::swap(study, holder->second);
    notices.push_back(
        fmt::format("study {} is left out: a bundle has one kernel for batch {}", study.id, study.key.batch));
  }
  return winners;
}

}  // namespace

Buckets default_buckets(const Workload& workload, const Knobs& pinned, const Target& target,
                        const BucketChoice& choice) {
  // First, so that a refusal names what the user asked for.
  Bucket asked = predicted_bucket(compile(workload.graph, pinned, target), choice.card);
  const int chunk = !workload.graph.is_decoder()
                        ? 1
                        : static_cast<int>(std::min<int64_t>(choice.chunk, workload.config.rope.context));
  const std::vector<Target> targets =
      bucket_targets({{target.batch, std::max(target.context, chunk)}, chunk}, target.workers);
  Buckets buckets = {choice.card.name, target.batch, std::vector<Bucket>(targets.size())};
  buckets.all[std::ranges::find(targets, target.batch, &Target::batch) - targets.begin()] = std::move(asked);
  parallel_for(std::ssize(targets), [&](int64_t index) {
    if (targets[index].batch == target.batch) return;
    // A prompt needs a context as long as itself, but decoding is planned for the one that was asked for.
    Target own = targets[index].batch < target.batch ? target : targets[index];
    own.batch = targets[index].batch;
    buckets.all[index] = predicted_bucket(compile_leniently(workload.graph, pinned, own), choice.card);
  });
  return buckets;
}

Buckets winning_buckets(const Workload& workload, Database& database, const std::string& device, int chunk,
                        const Knobs& placement, const Link& link) {
  std::vector<std::string> notices;
  const std::map<int, StoredStudy> winners = winners_by_batch(workload, database, device, placement, notices);
  const Study& largest = winners.rbegin()->second.key;
  const auto [name, workers] = card_and_workers(database, largest);
  Calibration card = calibration_for(name);
  card.link = link;

  std::map<int, Bucket> by_batch;
  for (const auto& [batch, study] : winners) {
    const Target target = {.workers = workers,
                           .batch = batch,
                           .context = study.key.context,
                           .routing = routing_from_text(study.key.routing, workload.graph.routers)};
    Bucket bucket =
        predicted_bucket(compile_leniently(workload.graph, database.trial(study.winner).knobs, target), card);
    bucket.is_tuned = true;
    if (study.key.generator == current_generator()) {
      std::tie(bucket.source, bucket.median_us) = std::tie(study.key.source, study.winner_us);
      bucket.ran_on_gpu = study.key.source == Source::kMeasured;
    } else {
      notices.push_back(
          fmt::format("another version of Megaloom tuned study {}: its knobs are used, but not its time", study.id));
    }
    by_batch[batch] = std::move(bucket);
  }
  const Plan& lead = by_batch.rbegin()->second.plan;
  Knobs shared = placement;
  shared["kv_page"] = std::to_string(lead.kv_page_tokens);
  if (std::ranges::any_of(by_batch,
                          [&](const auto& one) { return one.second.plan.kv_page_tokens != lead.kv_page_tokens; })) {
    throw InputError(
        "{}: the winners differ in kv_page, so they cannot share a cache; tune them with one --set kv_page",
        database.path());
  }

  Target whole = lead.target;
  if (!workload.graph.is_decoder()) whole.batch = workload.graph.most_tokens();
  Buckets buckets = default_buckets(workload, shared, whole, {card, chunk});
  // Largest first, so that prompts keep theirs. A tuned kernel also serves the batches just below it.
  for (Bucket& usual : std::views::reverse(buckets.all)) {
    const int tokens = usual.plan.target.batch;
    const auto above = by_batch.lower_bound(tokens);
    const bool is_served = above != by_batch.end() && above->second.is_tuned &&
                           above->second.plan.family == usual.plan.family && above->first < 2 * tokens;
    if (!is_served) by_batch.try_emplace(tokens, std::move(usual));
  }
  if (workload.graph.is_decoder() && by_batch.size() > abi::kMaxBuckets) {
    throw InputError("{}: its winners make {} kernels, and a bundle holds {}; tune fewer batches", database.path(),
                     by_batch.size(), abi::kMaxBuckets);
  }
  buckets = {name, buckets.max_sequences, {}, std::move(notices)};
  for (auto& [tokens, bucket] : by_batch) buckets.all.push_back(std::move(bucket));
  return buckets;
}

}  // namespace megaloom
