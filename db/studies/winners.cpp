#include "db/studies/winners.h"

#include <cmath>
#include <set>

#include "core/ir/cards.h"
#include "core/precision_text.h"
#include "core/support/error.h"
#include "core/support/text.h"
#include "workloads/draft.h"
#include "workloads/routing_file.h"

namespace megaloom {
namespace {

/// "NVIDIA H200, 132 SMs"
std::pair<std::string, int> card_and_workers(const Database& database, const Study& study) {
  const std::size_t comma = study.device.rfind(", ");
  const long workers = comma == std::string::npos ? 0 : std::strtol(&study.device[comma + 2], nullptr, 10);
  if (workers < 1 || workers > 1024)
    throw InputError("{}: '{}' is not a GPU name that Megaloom stored", database.path(), study.device);
  return {study.device.substr(0, comma), workers};
}

/// A GPU's name must match whole. That of a --target, such as H200, is some words of it.
bool is_wanted(const std::pair<std::string, int>& card, const WinnerQuery& query) {
  const auto& [name, workers] = card;
  const bool is_word = std::ranges::count(cards(), query.card, &Card::name) > 0 &&
                       (" " + name + " ").find(" " + query.card + " ") != std::string::npos;
  return query.card.empty() || (workers == query.workers && (name == query.card || is_word));
}

/// All from one card and one source.
std::vector<StoredStudy> latest_of_each_shape(std::vector<StoredStudy> studies) {
  const Study lead =
      std::ranges::max(studies, {}, [](const StoredStudy& study) { return study.key.source == Source::kMeasured; }).key;
  std::set<StudyShape> seen;
  std::erase_if(studies, [&](const StoredStudy& study) {
    return study.key.device != lead.device || study.key.source != lead.source ||
           !seen.insert(shape_of(study.key)).second;
  });
  return studies;
}

std::vector<StoredStudy> candidates(Database& database, const Workload& workload, const WinnerQuery& query) {
  const std::string graph = graph_key(workload.without_draft(), query.pinned);
  std::vector<StoredStudy> studies = won_studies(database);
  std::set<std::string> other_cards;
  std::erase_if(studies, [&](const StoredStudy& study) {
    if (study.key.graph != graph) return true;
    if (is_wanted(card_and_workers(database, study.key), query)) return false;
    other_cards.insert(study.key.device);
    return true;
  });
  if (studies.empty()) {
    const auto devices = query.pinned.find("devices");
    throw InputError(
        "{}: has no winner for {}{}{}{}; run tune first, with the same --layers, precision and ranks, or drop --db",
        database.path(), label_of(workload.name, workload.precision),
        devices == query.pinned.end() ? "" : " with devices=" + devices->second,
        query.card.empty() ? "" : " on " + query.card,
        other_cards.empty() ? "" : ", only on " + join(other_cards, " and "));
  }
  return latest_of_each_shape(studies);
}

std::string page_size(const Knobs& knobs) { return knobs.contains("kv_page") ? knobs.at("kv_page") : ""; }
bool is_packed(const Knobs& knobs) { return resident_knobs(knobs).contains("packing"); }

}  // namespace

std::vector<StoredStudy> won_studies(Database& database) {
  std::map<std::tuple<bool, std::string, StudyId>, StoredStudy, std::greater<>> ranked;
  for (const StoredStudy& study : database.studies()) {
    if (study.winner != 0)
      ranked[{study.key.generator == current_generator(), database.last_tuned(study.id), study.id}] = study;
  }
  std::vector<StoredStudy> studies;
  studies.reserve(ranked.size());
  for (auto& [rank, study] : ranked) studies.push_back(std::move(study));
  return studies;
}

Winners find_winners(Database& database, const Workload& workload, const WinnerQuery& query) {
  std::map<int, std::vector<StoredStudy>> by_batch;
  std::map<StudyId, Knobs> knobs;
  std::set<std::string> page_sizes;
  for (const StoredStudy& study : candidates(database, workload, query)) {
    by_batch[study.key.batch].push_back(study);
    page_sizes.insert(page_size(knobs[study.id] = database.trial(study.winner).knobs));
  }
  if (page_sizes.size() > 1 && !query.pinned.contains("kv_page")) {
    throw InputError("{}: the winners were tuned with kv_page {}, and a cache has one; choose with --set kv_page=N",
                     database.path(), join(page_sizes, " and "));
  }
  const auto packed = std::ranges::count_if(knobs, [](const auto& winner) { return is_packed(winner.second); });
  if (packed > 0 && packed < std::ssize(knobs) && !query.pinned.contains("packing"))
    throw InputError(
        "{}: only some winners were tuned with lossless packing; choose with --set packing=plain or lossless",
        database.path());
  const auto fitness = [&](const StoredStudy& study) {
    const Study& key = study.key;
    const double distance = query.context > 0 ? std::abs(std::log(1.0 * key.context / query.context)) : 0;
    return std::tuple(page_size(knobs[study.id]) == page_size(query.pinned),
                      is_packed(knobs[study.id]) == is_packed(query.pinned), -distance, key.routing == query.routing,
                      link_named_in(key.toolchain) == query.link, key.generator == current_generator(),
                      study.origin.weight, key.context);
  };
  Winners winners;
  for (const auto& [batch, studies] : by_batch) {
    const StoredStudy& best = winners.studies.emplace_back(std::ranges::max(studies, {}, fitness));
    std::ranges::copy_if(studies, std::back_inserter(winners.left_out),
                         [&](const StoredStudy& study) { return study.id != best.id; });
    Target target = {.arch = arch_named_in(best.key.device),
                     .batch = batch,
                     .context = best.key.context,
                     .routing = routing_from_text(best.key.routing, workload.graph.routers)};
    std::tie(winners.card, target.workers) = card_and_workers(database, best.key);
    winners.steps.push_back({target, knobs[best.id]});
  }
  return winners;
}

Workload with_tuned_drafts(Database& database, Workload workload) {
  const std::string key = draft_key(workload);
  std::vector<StoredStudy> studies = won_studies(database);
  std::erase_if(studies, [&](const StoredStudy& study) { return !study.draft_lengths.contains(key); });
  if (studies.empty()) return workload;
  int longest = 0;
  for (const StoredStudy& study : latest_of_each_shape(studies))
    longest = std::max(longest, study.draft_lengths.at(key));
  return with_most_drafts(std::move(workload), longest);
}

}  // namespace megaloom
