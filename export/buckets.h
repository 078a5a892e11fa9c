#pragma once

#include "db/studies/winners.h"

namespace megaloom {

struct Bucket {
  Plan plan;
  Source source = Source::kPredicted;
  double median_us = 0;
  bool is_tuned = false;
  bool ran_on_gpu = false;  ///< and gave the right logits; every plan is verified
};

/// The kernels of a bundle, smallest first.
struct Buckets {
  std::string card;
  int max_sequences = 0;
  std::vector<Bucket> all;
  std::vector<std::string> notices;
  std::vector<Buckets> other_cards;

  [[nodiscard]] Chip chip() const { return all.front().plan.target.chip(); }
  [[nodiscard]] const Ranks& ranks() const { return all.front().plan.ranks; }
};

/// For steps of up to `decode.batch` sequences, with predicted times. Steps that were not tuned get default knobs.
Buckets plan_bundle(const Workload& workload, const Knobs& pinned, const Target& decode, const Calibration& card,
                    int chunk, const std::vector<TunedStep>& tuned = {});

/// The winners, and default plans for the step sizes between them.
Buckets winning_buckets(const Workload& workload, Database& database, const WinnerQuery& query, int chunk);

}  // namespace megaloom
