#pragma once

#include <map>
#include <memory>

#include "core/ir/plan.h"
#include "db/trial.h"
#include "profiler/trace/trace.h"
#include "workloads/workload.h"

namespace megaloom {

/// Plans timed side by side, in microseconds.
struct Comparison {
  std::vector<std::vector<double>> samples;  ///< of each plan
  std::map<std::string, double> libraries;   ///< medians of baselines that are not our plans
};

/// Times plans of one workload at one shape.
class Evaluator {
 public:
  virtual ~Evaluator() = default;

  /// Throws, and times nothing, if the kernel does not compile, is wrong or hangs.
  virtual std::vector<double> time(const Plan& plan) = 0;
  /// The same for several, interleaved and at greater length.
  virtual Comparison compare(const std::vector<Plan>& plans) = 0;
  /// Some steps of a plan, with its baselines' kernels beside them where a GPU shows those.
  virtual trace::Trace trace(const Plan& plan, const std::vector<Plan>& baselines, int steps) = 0;
};

/// Where times come from: a GPU, or the simulator of one.
class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual Source source() const = 0;
  [[nodiscard]] virtual std::string device() const = 0;
  [[nodiscard]] virtual std::string toolchain() const = 0;
  /// How times are taken, with anything that went amiss in taking them.
  [[nodiscard]] virtual std::string method() const = 0;
  /// Times of two timers cannot be ranked together.
  [[nodiscard]] virtual std::string timer() const { return method(); }
  [[nodiscard]] virtual int workers() const = 0;
  [[nodiscard]] virtual int64_t free_bytes() const = 0;
  /// The streaming read rate.
  virtual double bytes_per_us() = 0;

  /// For plans with the target and the KV page size of this one. The workload and the backend must outlive the result.
  virtual std::unique_ptr<Evaluator> evaluator(const Workload& workload, const Plan& plan) = 0;
};

std::unique_ptr<Backend> open_gpu();
std::unique_ptr<Backend> open_simulator(const std::string& target);

}  // namespace megaloom
