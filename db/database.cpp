#include "db/database.h"

#include <nlohmann/json.hpp>

#include "core/support/error.h"
#include "core/support/statistics.h"
#include "db/schema.h"
#include "manifest/serving_abi.h"

namespace megaloom {
namespace {

using nlohmann::json;

Verdict parse_verdict(const std::string& text) {
  for (const Verdict verdict : {Verdict::kOk, Verdict::kCompileError, Verdict::kWrongResult, Verdict::kHang}) {
    if (text == to_text(verdict)) return verdict;
  }
  return Verdict::kFault;
}

bool parse_draft_lengths(const std::string& text, DraftLengths& lengths) {
  const json stored = json::parse(text, nullptr, false);
  if (!stored.is_object()) return false;
  for (const json& length : stored) {
    if (!length.is_number_integer() || length < 1 || length > abi::kMostDrafts) return false;
  }
  stored.get_to(lengths);
  return true;
}

}  // namespace

Database::Database(const std::filesystem::path& path, Mode mode) : connection_(path, mode == Mode::kWrite) {
  require_schema(connection_, mode == Mode::kWrite);
}

StoredStudy Database::open_study(const Study& study, const Origin& origin) {
  const std::vector<sqlite::Value> key = {
      study.graph,     std::int64_t{study.batch}, std::int64_t{study.context}, study.routing, study.device,
      study.toolchain, study.generator,           to_text(study.source)};
  const char* const clause =
      "WHERE (graph, batch, context, routing, device, toolchain, generator, source) = (?, ?, ?, ?, ?, ?, ?, ?)";
  if (const std::vector<StoredStudy> found = select_studies(clause, key); !found.empty()) return found.front();
  std::vector<sqlite::Value> row = key;
  row.insert(row.end(), {origin.label, origin.argument, std::int64_t{origin.layers}, origin.weight, origin.bytes_per_us,
                         origin.precision.quantize, origin.precision.kv_cache});
  connection_.transaction([&] {
    connection_.query(
        "INSERT INTO studies (graph, batch, context, routing, device, toolchain, generator, source, workload, "
        "argument, layers, weight, bytes_per_us, quantize, kv_cache) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        row);
  });
  return select_studies(clause, key).at(0);
}

std::vector<StoredStudy> Database::studies() { return select_studies("ORDER BY id", {}); }

StoredStudy Database::study(StudyId id) {
  const std::vector<StoredStudy> found = select_studies("WHERE id = ?", {id});
  if (found.empty()) throw InputError("{}: has no study {}; results lists them", path(), id);
  return found.front();
}

std::vector<Trial> Database::trials(StudyId study) { return select_trials("WHERE study = ? ORDER BY id", {study}); }

Trial Database::trial(TrialId id) {
  const std::vector<Trial> found = select_trials("WHERE id = ?", {id});
  if (found.empty()) throw InputError("{}: has no trial {}; results lists them", path(), id);
  return found.front();
}

TrialId Database::trial_with(StudyId study, const Knobs& knobs) {
  return connection_.integer("SELECT id FROM trials WHERE study = ? AND knobs = ?", {study, json(knobs).dump()});
}

std::optional<Trial> Database::default_trial(StudyId study) {
  const std::vector<Trial> found =
      select_trials("WHERE study = ? AND changes = '{}' AND verdict = 'ok' LIMIT 1", {study});
  return found.empty() ? std::nullopt : std::optional(found.front());
}

std::vector<Trial> Database::best(StudyId study, std::int64_t count) {
  return select_trials("WHERE study = ? AND scaled_us IS NOT NULL ORDER BY scaled_us, length(changes) LIMIT ?",
                       {study, count});
}

std::int64_t Database::count_trials(StudyId study) {
  return connection_.integer("SELECT count(*) FROM trials WHERE study = ?", {study});
}

std::string Database::digest_of_outcomes(StudyId study) {
  return connection_.text("SELECT count(*) || ' ' || total(id * (scaled_us IS NULL)) FROM trials WHERE study = ?",
                          {study});
}

std::string Database::last_tuned(StudyId study) {
  return connection_.text("SELECT max(created_at) FROM trials WHERE study = ?", {study});
}

void Database::add(StudyId study, const std::vector<Trial>& trials, Conflict conflict) {
  connection_.transaction([&] {
    for (const Trial& trial : trials) {
      const double time = trial.is_ok() ? median(trial.samples_us) : 0;
      const auto if_ok = [&](double value) { return trial.is_ok() ? sqlite::Value(value) : nullptr; };
      connection_.query(
          "INSERT INTO trials (study, knobs, changes, verdict, detail, median_us, scaled_us, incumbent_us, "
          "predicted_us, samples_us, host, created_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, "
          "coalesce(nullif(?, ''), strftime('%Y-%m-%dT%H:%M:%SZ', 'now'))) "
          "ON CONFLICT (study, knobs) DO UPDATE "
          "SET (verdict, detail, median_us, scaled_us, incumbent_us, samples_us) = "
          "(?4, ?5, ?6, ?7, ?8, ?10), host = ?11, created_at = excluded.created_at WHERE ?13 AND verdict != 'ok'",
          {study, json(trial.knobs).dump(), json(trial.changes).dump(), to_text(trial.verdict), trial.detail,
           if_ok(time), if_ok(trial.scaled_us > 0 ? trial.scaled_us : time), trial.incumbent_us, trial.predicted_us,
           json(trial.samples_us).dump(), trial.host, trial.created_at,
           std::int64_t{conflict == Conflict::kReplaceFailed ? 1 : 0}});
    }
  });
}

void Database::overturn(StudyId study, const Knobs& knobs, Verdict verdict, const std::string& detail) {
  connection_.transaction([&] {
    connection_.query(
        "UPDATE trials SET verdict = ?, detail = ?, median_us = NULL, scaled_us = NULL, samples_us = '[]' WHERE study "
        "= ? AND knobs = ?",
        {to_text(verdict), detail, study, json(knobs).dump()});
    connection_.query(
        "UPDATE studies SET winner = NULL, winner_us = NULL, trace = NULL WHERE id = ?1 AND "
        "winner = (SELECT id FROM trials WHERE study = ?1 AND knobs = ?2)",
        {study, json(knobs).dump()});
  });
}

void Database::set_winner(StudyId study, const Winner& winner, const Origin& origin, bool is_proven) {
  connection_.transaction([&] {
    connection_.query(
        "UPDATE studies SET winner = (SELECT id FROM trials WHERE study = ?1 AND knobs = ?2), winner_us = ?3, "
        "floor_us = ?4, trace = ?5, argument = ?6, layers = ?7, weight = ?8, bytes_per_us = ?9, "
        "quantize = ?11, kv_cache = ?12 WHERE id = ?1 AND (?10 OR winner_us IS NULL OR ?3 < winner_us)",
        {study, json(winner.knobs).dump(), winner.median_us, winner.floor_us, sqlite::Blob{winner.trace},
         origin.argument, std::int64_t{origin.layers}, origin.weight, origin.bytes_per_us,
         std::int64_t{is_proven ? 1 : 0}, origin.precision.quantize, origin.precision.kv_cache});
  });
}

std::string Database::winner_trace(StudyId study) {
  return connection_.text("SELECT trace FROM studies WHERE id = ?", {study});
}

void Database::set_draft_lengths(StudyId study, const DraftLengths& lengths) {
  if (lengths.empty()) return;
  connection_.transaction([&] {
    connection_.query("UPDATE studies SET draft_tokens = json_patch(draft_tokens, ?) WHERE id = ?",
                      {json(lengths).dump(), study});
  });
}

std::int64_t Database::remove(const std::vector<StudyId>& studies) {
  std::int64_t trials = 0;
  connection_.transaction([&] {
    for (const StudyId id : studies) study(id);
    for (const StudyId id : studies) {
      trials += count_trials(id);
      connection_.query("UPDATE studies SET winner = NULL WHERE id = ?", {id});
      connection_.query("DELETE FROM trials WHERE study = ?", {id});
      connection_.query("DELETE FROM studies WHERE id = ?", {id});
    }
  });
  return trials;
}

void Database::copy_to(const std::filesystem::path& path) {
  connection_.query("VACUUM INTO ?", {std::filesystem::absolute(path).string()});
}

std::vector<StoredStudy> Database::select_studies(const std::string& clause, const std::vector<sqlite::Value>& values) {
  std::vector<StoredStudy> found;
  const std::string columns = fmt::format(
      "SELECT id, graph, batch, context, device, toolchain, generator, source, routing, workload, argument, layers, "
      "weight, bytes_per_us, winner, winner_us, floor_us, {} FROM studies ",
      added_columns(connection_));
  connection_.query((columns + clause).c_str(), values, [&](const sqlite::Row& row) {
    const auto number = [&](int column) { return static_cast<int>(row.integer(column)); };
    const Source source = row.text(7) == to_text(Source::kMeasured) ? Source::kMeasured : Source::kPredicted;
    found.push_back({row.integer(0),
                     {row.text(1), number(2), number(3), row.text(4), row.text(5), row.text(6), source, row.text(8)},
                     {row.text(9), row.text(10), number(11), row.real(12), row.real(13), {row.text(17), row.text(18)}},
                     row.integer(14),
                     row.real(15),
                     row.real(16)});
    if (!parse_draft_lengths(row.text(19), found.back().draft_lengths))
      throw InputError("{}: the draft_tokens of study {} are damaged; set them to '{{}}'", path(), row.integer(0));
  });
  return found;
}

std::vector<Trial> Database::select_trials(const std::string& clause, const std::vector<sqlite::Value>& values) {
  std::vector<Trial> found;
  const std::string columns =
      "SELECT knobs, verdict, detail, samples_us, changes, scaled_us, incumbent_us, predicted_us, host, id, study, "
      "created_at FROM trials ";
  connection_.query((columns + clause).c_str(), values, [&](const sqlite::Row& row) {
    try {
      found.push_back({json::parse(row.text(0)).get<Knobs>(), parse_verdict(row.text(1)), row.text(2),
                       json::parse(row.text(3)).get<std::vector<double>>(), json::parse(row.text(4)).get<Knobs>(),
                       row.real(5), row.real(6), row.real(7), row.text(8), row.integer(9), row.integer(10),
                       row.text(11)});
      if (!found.back().is_ok() || (!found.back().samples_us.empty() && found.back().scaled_us > 0)) return;
    } catch (const json::exception&) {  // NOLINT(bugprone-empty-catch): refused below
    }
    throw InputError("{}: trial {} is damaged; delete that row", path(), row.integer(9));
  });
  return found;
}

}  // namespace megaloom
