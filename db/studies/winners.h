#pragma once

#include "codegen/buckets.h"
#include "db/studies/study.h"

namespace megaloom {

/// The studies that have a winner, each before those that it supersedes: this version's first, and then the latest.
std::vector<StoredStudy> won_studies(Database& database);

struct WinnerQuery {
  std::string card;  ///< none for that of the latest measured winner, or failing that of the latest predicted one
  int workers = 0;
  Knobs pinned;
  // Among several winners of one batch, these prefer one.
  Link link;
  int context = 0;  ///< the nearest; 0 for the one with the most weight, and then the longest
  std::string routing;
};

/// One card's winners for a workload, one for each batch and in order of batch. They can share a KV cache.
struct Winners {
  std::string card;
  std::vector<TunedStep> steps;
  std::vector<StoredStudy> studies;   ///< of each step
  std::vector<StoredStudy> left_out;  ///< for another shape of the same batch
};

/// Refuses a database that has none.
Winners find_winners(Database& database, const Workload& workload, const WinnerQuery& query);

/// With the draft length that was tuned for its drafter, if one was: the longest of any shape, on the card that was
/// tuned last. The engine shortens it for larger batches.
Workload with_tuned_drafts(Database& database, Workload workload);

}  // namespace megaloom
