#include "gui/trials/store.h"

#include "core/support/error.h"
#include "db/database.h"
#include "profiler/trace/file.h"

namespace megaloom::gui {
namespace {

bool has_grown(const Store::Entry& now, const Store& before) {
  const auto earlier =
      std::ranges::find(before.studies, now.study.id, [](const Store::Entry& entry) { return entry.study.id; });
  return earlier == before.studies.end() || earlier->trials < now.trials;
}

}  // namespace

Candidate candidate_of(const Store& store, const Trial& trial) {
  Candidate candidate = candidate_of(store.study, trial);
  if (store.winner_timeline && has_measured_costs(store.winner_timeline->trace))
    candidate.costs = store.winner_timeline;
  return candidate;
}

SharedStore read_store(const std::string& path, StudyId wanted, const SharedStore& before) {
  auto store = std::make_shared<Store>(Store{path, stamp_of(QString::fromStdString(path))});
  Database database(path, Database::Mode::kRead);
  for (StoredStudy& study : database.studies()) {
    const std::int64_t trials = database.count_trials(study.id);
    const Store::Entry& entry = store->studies.emplace_back(Store::Entry{std::move(study), trials});
    if (before && has_grown(entry, *before)) wanted = entry.study.id;
  }
  for (const Store::Entry& entry : store->studies) {
    store->study = entry.study;
    if (entry.study.id == wanted) break;
  }
  store->trials = database.trials(store->study.id);
  store->effects = knob_effects(store->trials);
  try {
    if (const std::string bytes = database.winner_trace(store->study.id); !bytes.empty()) {
      store->winner_timeline = std::make_shared<const trace::Timeline>(
          trace::decode(bytes, fmt::format("{}, study {}", path, store->study.id)));
    }
  } catch (const InputError& error) {
    store->winner_problem = error.what();  // the trials are still worth showing
  }
  return store;
}

}  // namespace megaloom::gui
