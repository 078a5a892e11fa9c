#include "codegen/nvrtc.h"
#include "core/ir/cards.h"
#include "core/support/error.h"
#include "core/support/log.h"
#include "core/support/statistics.h"
#include "profiler/measure/cublas_products.h"
#include "profiler/measure/evaluator.h"
#include "profiler/measure/gpu_profile.h"
#include "profiler/measure/probes.h"
#include "validate/checker.h"

namespace megaloom {
namespace {

bool is_on_first_gpu(const Ranks& ranks) { return std::ranges::max(ranks.devices) == 0; }

class GpuEvaluator : public Evaluator {
 public:
  GpuEvaluator(runtime::CudaDevice& device, Timer& timer, const Workload& workload, const Plan& plan)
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
    std::vector<RankOnGpu> ranks;
    for (const int ordinal : plans.front().ranks.devices)
      ranks.push_back({&device_.peer(ordinal), &checker_.residence().weights(static_cast<int>(ranks.size()))});
    try {
      steps.push_back(record_cublas_products(ranks, plans.front()));
    } catch (const EnvironmentError& error) {
      notice(fmt::format("no cuBLAS baseline: {}", error.what()));
    }
    Comparison comparison = {timer_.interleave(steps, kRounds, kBurst)};
    for (const auto& session : sessions) session->team().finish();
    if (steps.size() > plans.size())
      comparison.libraries[ranks.size() > 1 ? "cublas+nccl" : "cublas"] = median(comparison.samples.back());
    comparison.samples.resize(plans.size());
    return comparison;
  }

  trace::Trace trace(const Plan& plan, const std::vector<Plan>& baselines, int steps) override {
    if (!is_on_first_gpu(plan.ranks))
      throw InputError(
          "ranks can be traced only on the first GPU, as with --devices 0,0; --target predicts several GPUs");
    return profile_on_gpu(device_, timer_, checker_, plan, baselines, steps);
  }

 private:
  static constexpr int kRounds = 10;
  static constexpr int kBurst = 10;

  runtime::CudaDevice& device_;
  Timer& timer_;
  Checker checker_;
};

class GpuBackend : public Backend {
 public:
  explicit GpuBackend(const std::string& like) {
    if (!like.empty()) device_.stand_in_for(arch_like(like));
  }

  [[nodiscard]] Machine machine() const override {
    const Timer& timer = *latest_timer_;
    Machine found = {.source = Source::kMeasured,
                     .device = device_.name(),
                     .toolchain = fmt::format("NVRTC {}, driver for CUDA {}", nvrtc_version(),
                                              runtime::CudaDevice::driver_version()),
                     .timer = timer.method(),
                     .method = timer.method(),
                     .workers = device_.workers(),
                     .arch = device_.arch(),
                     .gpus = runtime::CudaDevice::count(),
                     .free_bytes = device_.free_bytes(),
                     .bytes_per_us = read_rate_};
    if (found.arch.stand_in > 0) found.method += ", running the code for " + found.arch.name();
    if (!timer.refusal().empty()) found.method += " (" + timer.refusal() + ")";
    if (timer.lost_records() > 0) found.method += fmt::format(", {} records lost", timer.lost_records());
    return found;
  }

  void measure_read_rate() override {
    if (read_rate_ == 0) read_rate_ = megaloom::measure_read_rate(device_, timer_);
  }

  std::unique_ptr<Evaluator> evaluator(const Workload& workload, const Plan& plan) override {
    latest_timer_ = &timer_for(plan.ranks);
    return std::make_unique<GpuEvaluator>(device_, *latest_timer_, workload, plan);
  }

 private:
  Timer& timer_for(const Ranks& ranks) {
    if (is_on_first_gpu(ranks)) return timer_;
    if (const int gpus = runtime::CudaDevice::count(); std::ranges::max(ranks.devices) >= gpus) {
      throw EnvironmentError(
          "the ranks need GPU {}, and this process sees {}; let them share one, as with --devices 0,0, or predict with "
          "--target",
          std::ranges::max(ranks.devices), gpus);
    }
    std::vector<runtime::CudaDevice*> own(ranks.gpus());
    for (int gpu = 0; gpu < ranks.gpus(); ++gpu) own[gpu] = &device_.peer(ranks.devices[gpu]);
    return rank_timers_.try_emplace(ranks.devices, std::move(own)).first->second;
  }

  runtime::CudaDevice device_;
  Timer timer_{device_};
  std::map<std::vector<int>, Timer> rank_timers_;
  Timer* latest_timer_ = &timer_;
  double read_rate_ = 0;
};

}  // namespace

std::unique_ptr<Backend> open_gpu(const std::string& like) { return std::make_unique<GpuBackend>(like); }

}  // namespace megaloom
