#include "codegen/nvrtc.h"
#include "core/support/error.h"
#include "core/support/log.h"
#include "core/support/statistics.h"
#include "runtime/cublas_products.h"
#include "runtime/launcher/cuda_driver.h"
#include "tuner/checker.h"
#include "tuner/evaluator.h"
#include "tuner/gpu_profile.h"
#include "tuner/probes.h"

namespace megaloom {
namespace {

class GpuEvaluator : public Evaluator {
 public:
  GpuEvaluator(launcher::CudaDevice& device, Timer& timer, const Workload& workload, const Plan& plan)
      : device_(device),
        timer_(timer),
        checker_(device, workload, plan.target, build_for_gpu, resident_knobs(plan.chosen_knobs())) {}

  std::vector<double> time(const Plan& plan, double hopeless_us) override {
    const std::unique_ptr<Session> session = checker_.admit(build_for_gpu(plan));
    const Step step = [&] { session->repeat(); };
    std::vector<double> samples = timer_.time(step, 3);
    if (std::ranges::min(samples) < hopeless_us) samples = timer_.time(step, 2 * kBurst);
    session->team().finish();
    return samples;
  }

  Comparison compare(const std::vector<Plan>& plans) override {
    std::vector<std::unique_ptr<Session>> sessions;
    std::vector<Step> steps;
    for (const Plan& plan : plans) {
      Session* session = sessions.emplace_back(checker_.admit(build_for_gpu(plan))).get();
      steps.emplace_back([session] { session->repeat(); });
    }
    try {
      steps.push_back(record_cublas_products(device_, plans.front(), checker_.residence().weights()));
    } catch (const EnvironmentError& error) {
      notice(fmt::format("no cuBLAS baseline: {}", error.what()));
    }
    Comparison comparison = {timer_.interleave(steps, kRounds, kBurst)};
    for (const auto& session : sessions) session->team().finish();
    if (steps.size() > plans.size()) comparison.libraries["cublas"] = median(comparison.samples.back());
    comparison.samples.resize(plans.size());
    return comparison;
  }

  trace::Trace trace(const Plan& plan, const std::vector<Plan>& baselines, int steps) override {
    return profile_on_gpu(device_, timer_, checker_, plan, baselines, steps);
  }

 private:
  static constexpr int kRounds = 10;
  static constexpr int kBurst = 10;

  launcher::CudaDevice& device_;
  Timer& timer_;
  Checker checker_;
};

class GpuBackend : public Backend {
 public:
  [[nodiscard]] Machine machine() const override {
    Machine found = {.source = Source::kMeasured,
                     .device = device_.name(),
                     .toolchain = fmt::format("NVRTC {}, driver for CUDA {}", nvrtc_version(),
                                              launcher::CudaDevice::driver_version()),
                     .timer = timer_.method(),
                     .method = timer_.method(),
                     .workers = device_.workers(),
                     .free_bytes = device_.free_bytes(),
                     .bytes_per_us = read_rate_};
    if (!timer_.refusal().empty()) found.method += " (" + timer_.refusal() + ")";
    if (timer_.lost_records() > 0) found.method += fmt::format(", {} records lost", timer_.lost_records());
    launcher::check(launcher::driver().cuDeviceGetCount(&found.gpus), "count the GPUs");
    return found;
  }

  void measure_read_rate() override {
    if (read_rate_ == 0) read_rate_ = megaloom::measure_read_rate(device_, timer_);
  }

  std::unique_ptr<Evaluator> evaluator(const Workload& workload, const Plan& plan) override {
    if (plan.ranks.count() > 1 && plan.ranks.devices != std::vector(plan.ranks.count(), 0))
      throw InputError(
          "ranks can be timed only on the first GPU, as with --devices 0,0; --target predicts several GPUs");
    return std::make_unique<GpuEvaluator>(device_, timer_, workload, plan);
  }

 private:
  launcher::CudaDevice device_;
  Timer timer_{device_};
  double read_rate_ = 0;
};

}  // namespace

std::unique_ptr<Backend> open_gpu() { return std::make_unique<GpuBackend>(); }

}  // namespace megaloom
