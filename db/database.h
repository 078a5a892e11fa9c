#pragma once

#include <optional>

#include "db/sqlite.h"
#include "db/trial.h"

namespace megaloom {

/// The store of trials. Several processes may use one file at once.
class Database {
 public:
  /// Reading needs the file to exist, and never changes it.
  enum class Mode : std::uint8_t { kWrite, kRead };
  explicit Database(const std::filesystem::path& path, Mode mode = Mode::kWrite);

  /// Finds the study, or adds it.
  StoredStudy open_study(const Study& study, const Origin& origin);
  /// Oldest first, as are trials.
  std::vector<StoredStudy> studies();
  StoredStudy study(StudyId id);
  std::vector<Trial> trials(StudyId study);
  Trial trial(TrialId id);
  TrialId trial_with(StudyId study, const Knobs& knobs);
  /// The one that changes no knob, if it is stored and ok.
  std::optional<Trial> default_trial(StudyId study);
  /// The fastest trials that are ok, and of equally fast ones the plainest first.
  std::vector<Trial> best(StudyId study, std::int64_t count);
  std::int64_t count_trials(StudyId study);
  /// Changes when a trial is added, fails or recovers.
  std::string digest_of_outcomes(StudyId study);
  /// When its latest trial ran, in ISO 8601. Unlike the order of the ids, this survives a merge.
  std::string last_tuned(StudyId study);

  enum class Conflict : std::uint8_t { kKeep, kReplaceFailed };
  /// Commits at once. `conflict` says what becomes of a trial that is already stored with these knobs.
  void add(StudyId study, const std::vector<Trial>& trials, Conflict conflict = Conflict::kKeep);
  /// For a trial that failed when it was run again.
  void overturn(StudyId study, const Knobs& knobs, Verdict verdict, const std::string& detail);

  struct Winner {
    Knobs knobs;
    double median_us = 0;
    double floor_us = 0;
    std::string trace;  ///< the bytes of a trace file, or none
  };
  /// Unless it `is_proven` the better, it replaces only a winner whose stored time is slower.
  void set_winner(StudyId study, const Winner& winner, const Origin& origin, bool is_proven);
  std::string winner_trace(StudyId study);
  /// Those of other drafters stay.
  void set_draft_lengths(StudyId study, const DraftLengths& lengths);

  /// With their trials; all of them or none. Returns how many trials went.
  std::int64_t remove(const std::vector<StudyId>& studies);
  /// Adds the other's studies and trials. Returns how many trials were new.
  std::int64_t merge(Database& other);

  /// As it is at one moment, whoever is writing it, to a file that does not exist yet.
  void copy_to(const std::filesystem::path& path);

  [[nodiscard]] const std::string& path() const { return connection_.path(); }

 private:
  std::vector<StoredStudy> select_studies(const std::string& clause, const std::vector<sqlite::Value>& values);
  std::vector<Trial> select_trials(const std::string& clause, const std::vector<sqlite::Value>& values);

  sqlite::Connection connection_;
};

}  // namespace megaloom
