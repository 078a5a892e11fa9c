#include <fmt/core.h>
#include <cmath>

#include "codegen/kernels.h"
#include "codegen/nvrtc.h"
#include "core/support/text.h"
#include "profiler/measure/evaluator.h"
#include "profiler/simulator/simulator.h"

namespace megaloom {
namespace {

class SimulatedEvaluator : public Evaluator {
 public:
  explicit SimulatedEvaluator(const Calibration& card) : card_(card) {}

  std::vector<double> time(const Plan& plan, double /*hopeless_us*/) override {
    build_for_gpu(plan);  // a candidate that does not compile must not be ranked
    return {predict(plan, card_)};
  }

  Comparison compare(const std::vector<Plan>& plans) override {
    Comparison comparison;
    for (const Plan& plan : plans) comparison.samples.push_back({predict(plan, card_)});
    return comparison;
  }

  trace::Trace trace(const Plan& plan, const std::vector<Plan>& /*baselines*/, int steps) override {
    trace::Trace trace = trace::outline(plan);
    std::vector<trace::Span> spans = simulate(plan, card_);
    trace.spans.reserve(spans.size() * steps);
    for (trace::Time start = 0; std::ssize(trace.steps) < steps;) {
      trace.add_step(spans, start);
      const trace::Time period = trace.steps.back().end - start + std::llround(card_.launch);
      for (trace::Span& span : spans) span.picked_up += period;
      start += period;
    }
    return trace;
  }

 private:
  const Calibration& card_;
};

class SimulatedBackend : public Backend {
 public:
  explicit SimulatedBackend(Calibration card) : card_(std::move(card)) {}

  [[nodiscard]] Machine machine() const override {
    // Predictions from two calibrations cannot be ranked together either.
    return {.device = card_.name,
            .toolchain = "NVRTC " + nvrtc_version(),
            .timer = "the simulator, calibration " + fingerprint(to_json(card_)).substr(0, 8) + link_suffix(card_.link),
            .method = card_.is_calibrated ? "the simulator" : "the simulator, not calibrated for this card",
            .workers = card_.workers,
            .arch = card_.arch,
            .free_bytes = card_.memory_bytes,
            .bytes_per_us = card_.bytes_per_ns * 1e3};
  }

  std::unique_ptr<Evaluator> evaluator(const Workload& /*workload*/, const Plan& /*plan*/) override {
    return std::make_unique<SimulatedEvaluator>(card_);
  }

 private:
  Calibration card_;
};

}  // namespace

std::unique_ptr<Backend> open_simulator(const std::string& target, const Link& link) {
  return std::make_unique<SimulatedBackend>(open_calibration(target, link));
}

}  // namespace megaloom
