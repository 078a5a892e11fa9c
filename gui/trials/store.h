#pragma once

#include <memory>

#include "db/effects.h"
#include "gui/explore/candidate.h"
#include "gui/support/file_watch.h"
#include "gui/timeline/frame.h"

namespace megaloom::gui {

/// A database as it was at one moment, with the trials of one study. No connection stays open.
struct Store {
  struct Entry {
    StoredStudy study;
    std::int64_t trials = 0;
  };

  std::string path;
  FileStamp stamp;
  std::vector<Entry> studies;
  StoredStudy study;  ///< its id is 0 if there is none
  std::vector<Trial> trials;
  std::vector<KnobEffect> effects;
  SharedTimeline winner_timeline;  ///< if one is stored and whole
  std::string winner_problem;
};
using SharedStore = std::shared_ptr<const Store>;

/// With the costs of the winner's trace, if they are measured.
Candidate candidate_of(const Store& store, const Trial& trial);

/// Reads the wanted study, or else the last. Given `before`, a study that has gained trials since is read instead.
SharedStore read_store(const std::string& path, StudyId wanted, const SharedStore& before = nullptr);

}  // namespace megaloom::gui
