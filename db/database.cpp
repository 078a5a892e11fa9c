#include "db/database.h"

#include <nlohmann/json.hpp>

#include "core/support/error.h"
#include "core/support/statistics.h"
#include "db/schema.h"

namespace megaloom {
namespace {

using nlohmann::json;

Verdict parse_verdict(const std::string& text) {
  for (const Verdict verdict : {Verdict::kOk, Verdict::kCompileError, Verdict::kWrongResult, Verdict::kHang}) {
    if (text == to_text(verdict)) return verdict;
  }
  return Verdict::kFault;
}

}  // namespace

Database::Database(const std::filesystem::path& path) : connection_(path) { migrate(connection_); }

StudyId Database::open_study(const Study& study, const std::string& workload) {
  std::vector<sqlite::Value> key = {study.graph,          std::int64_t{study.batch}, std::int64_t{study.context},
                                    study.device,         study.toolchain,           study.generator,
                                    to_text(study.source)};
  const char* const find =
      "SELECT id FROM studies WHERE (graph, batch, context, device, toolchain, generator, source) = (?, ?, ?, ?, ?, ?, "
      "?)";
  if (const StudyId id = connection_.integer(find, key); id != 0) return id;
  std::vector<sqlite::Value> row = key;
  row.emplace_back(workload);
  connection_.transaction([&] {
    connection_.query(
        "INSERT INTO studies (graph, batch, context, device, toolchain, generator, source, workload) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        row);
  });
  return connection_.integer(find, key);
}

std::vector<Trial> Database::trials(StudyId study) {
  std::vector<Trial> found;
  const auto read = [&](const sqlite::Row& row) {
    try {
      found.push_back({json::parse(row.text(1)).get<Knobs>(), parse_verdict(row.text(2)), row.text(3),
                       json::parse(row.text(4)).get<std::vector<double>>()});
      if (found.back().verdict != Verdict::kOk || !found.back().samples_us.empty()) return;
    } catch (const json::exception&) {  // NOLINT(bugprone-empty-catch): refused below
    }
    throw InputError("{}: trial {} is damaged; delete that row", connection_.path(), row.integer(0));
  };
  connection_.query("SELECT id, knobs, verdict, detail, samples_us FROM trials WHERE study = ? ORDER BY id", {study},
                    read);
  return found;
}

void Database::add(StudyId study, const Trial& trial) {
  const sqlite::Value time = trial.verdict == Verdict::kOk ? sqlite::Value(median(trial.samples_us)) : nullptr;
  connection_.transaction([&] {
    connection_.query(
        "INSERT INTO trials (study, knobs, verdict, detail, median_us, samples_us) VALUES (?, ?, ?, ?, ?, ?) "
        "ON CONFLICT DO NOTHING",
        {study, json(trial.knobs).dump(), to_text(trial.verdict), trial.detail, time, json(trial.samples_us).dump()});
  });
}

void Database::set_winner(StudyId study, const Knobs& knobs, double median_us, double floor_us, bool of_whole_space) {
  connection_.transaction([&] {
    connection_.query(
        "UPDATE studies SET winner = (SELECT id FROM trials WHERE study = ?1 AND knobs = ?2), winner_us = ?3, "
        "floor_us = ?4 WHERE id = ?1 AND (?5 OR winner_us IS NULL OR ?3 < winner_us)",
        {study, json(knobs).dump(), median_us, floor_us, std::int64_t{of_whole_space ? 1 : 0}});
  });
}

}  // namespace megaloom
