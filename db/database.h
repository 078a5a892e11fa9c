#pragma once

#include "db/sqlite.h"
#include "db/trial.h"

namespace megaloom {

using StudyId = std::int64_t;

/// The store of trials. Several processes may use one file at once.
class Database {
 public:
  explicit Database(const std::filesystem::path& path);

  /// Finds the study, or adds it. `workload` is only a label for people.
  StudyId open_study(const Study& study, const std::string& workload);
  /// Oldest first.
  std::vector<Trial> trials(StudyId study);
  /// Commits at once. If another process stored these knobs first, its trial stands.
  void add(StudyId study, const Trial& trial);
  /// The winner of a part of the space replaces only a slower one.
  void set_winner(StudyId study, const Knobs& knobs, double median_us, double floor_us, bool of_whole_space);

 private:
  sqlite::Connection connection_;
};

}  // namespace megaloom
