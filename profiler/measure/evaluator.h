#pragma once

#include <map>
#include <memory>

#include "core/ir/plan.h"
#include "core/support/source.h"
#include "profiler/simulator/calibration.h"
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

  /// Throws, and times nothing, if the kernel does not compile, is wrong or hangs. Stops early if its first few runs
  /// all take longer than `hopeless_us`.
  virtual std::vector<double> time(const Plan& plan, double hopeless_us) = 0;
  /// The same for several, interleaved and at greater length.
  virtual Comparison compare(const std::vector<Plan>& plans) = 0;
  /// Some steps of a plan. Given baselines, a GPU adds their kernels and its counters, and then times no more with
  /// CUPTI.
  virtual trace::Trace trace(const Plan& plan, const std::vector<Plan>& baselines, int steps) = 0;
};

struct Machine {
  Source source = Source::kPredicted;
  std::string device;
  std::string toolchain;
  std::string timer;   ///< times of two timers cannot be ranked together
  std::string method;  ///< the timer, with anything that went amiss
  int workers = 0;
  Arch arch;
  int gpus = 1;
  int64_t free_bytes = 0;
  double bytes_per_us = 0;  ///< the streaming read rate, once it has been measured
  std::string host;

  [[nodiscard]] Chip chip() const { return {workers, arch}; }
};

/// Where times come from: a GPU, the simulator of one, or a recording.
class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual Machine machine() const = 0;
  /// Its first use also shows which timer works.
  virtual void measure_read_rate() {}

  /// For plans with the target and the resident knobs of this one. The workload and the backend must outlive the
  /// result.
  virtual std::unique_ptr<Evaluator> evaluator(const Workload& workload, const Plan& plan) = 0;
};

/// `like` names a card whose code it runs, if not its own.
std::unique_ptr<Backend> open_gpu(const std::string& like = "");
std::unique_ptr<Backend> open_simulator(const std::string& target, const Link& link = {});

}  // namespace megaloom
