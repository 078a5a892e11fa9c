#pragma once

// Keeps one database in step with a copy of it that a tune is writing.

#include "db/database.h"

namespace megaloom {

struct StudyUpdate {
  Study key;
  Origin origin;
  std::vector<Trial> trials;              ///< that are new, or have a new verdict
  std::vector<Database::Winner> winners;  ///< a new one, or none
  DraftLengths draft_lengths;             ///< all, if any has changed
};

class DatabaseFollower {
 public:
  /// What the file holds now counts as known.
  explicit DatabaseFollower(const std::filesystem::path& path) : database_(path) { updates(); }

  /// Since the last call.
  std::vector<StudyUpdate> updates();

 private:
  struct Seen {
    std::string outcomes;
    std::tuple<TrialId, double, double> winner;  ///< with its time and its weight
    DraftLengths draft_lengths;
  };

  Database database_;
  std::map<StudyId, Seen> studies_;
  std::map<TrialId, Verdict> verdicts_;
};

void apply_update(Database& database, const StudyUpdate& update);

}  // namespace megaloom
