#pragma once

// What a tuner and its workers say to each other. Both ends are the same build, so this is no stored format.

#include "core/support/error.h"
#include "db/trial.h"
#include "profiler/measure/selection.h"
#include "workloads/draft.h"

namespace megaloom {

/// One shape of one workload. A worker keeps it loaded from order to order.
struct Job {
  std::string workload;
  int layers = 0;
  Precision precision;
  Chip chip;
  int batch = 0;
  int context = 0;
  std::string routing;
  Knobs resident;
  /// Timed by every worker, now and then: GPUs differ, and drift.
  Knobs incumbent;
  // Of a kernel in a round of speculative decoding.
  DraftRequest draft;
  Target::Duty duty = Target::Duty::kNone;
  int sequences = 0;

  static Job of(const Study& key, const Origin& origin, const Chip& chip, const Knobs& knobs) {
    return {origin.argument, origin.layers, origin.precision, chip,
            key.batch,       key.context,   key.routing,      resident_knobs(knobs)};
  }
  [[nodiscard]] Workload open_workload() const;
  [[nodiscard]] Target target_in(const Workload& opened) const;
  bool operator==(const Job&) const = default;
};

struct Order {
  enum class Kind : std::uint8_t { kDescribe, kOpen, kTime, kCompare, kTrace };

  Kind kind = Kind::kDescribe;
  BackendChoice backend;
  Job job;
  std::vector<Knobs> candidates;  ///< several only to compare
  double hopeless = 0;            ///< a multiple of the incumbent's time past which timing stops early, or 0
};

struct Timing {
  Verdict verdict = Verdict::kOk;
  std::string detail;
  std::vector<double> samples_us;
};

struct Answer {
  Order order;
  Machine machine;
  std::vector<Timing> timings;  ///< of each candidate; none if the order was lost, through no fault of theirs
  Timing incumbent;             ///< its verdict, if it was timed for this order
  double incumbent_us = 0;      ///< 0 if it fails
  std::map<std::string, double> libraries;
  std::string trace;
  /// A failure of the machine or of the input, which ends the command.
  std::string error;
  Failure failure = Failure::kBug;
  double prepared_seconds = 0;  ///< in a cluster's queue, and compiling
  double run_seconds = 0;

  [[nodiscard]] bool is_ok(std::size_t candidate) const {
    return candidate < timings.size() && timings[candidate].verdict == Verdict::kOk;
  }
};

std::string encode(const std::vector<Order>& orders);
std::string encode(const Answer& answer);
/// Both throw a Bug on anything else.
std::vector<Order> decode_orders(const std::string& bytes);
Answer decode_answer(const std::string& bytes);

}  // namespace megaloom
