#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "profiler/capture/cupti_activity.h"
#include "runtime/device/cuda_device.h"

namespace megaloom {

/// Queues one kernel, or one graph, on each GPU.
using Step = std::function<void()>;

/// Times steps on the GPU's own clock: with CUPTI, or with CUDA events where CUPTI refuses.
class Timer {
 public:
  explicit Timer(runtime::CudaDevice& device);
  /// For steps that span GPUs. Only events time them, since a kernel's own duration would leave out how late it began.
  /// A sample is the longest that any GPU took from the end of one step to the end of the next.
  explicit Timer(std::vector<runtime::CudaDevice*> gpus);

  /// Runs a step `count` times back to back, after one run to warm up. Returns microseconds.
  std::vector<double> time(const Step& step, int count);
  /// Takes turns, so that a drift in the card's speed touches every step alike.
  std::vector<std::vector<double>> interleave(const std::vector<Step>& steps, int rounds, int count);

  /// From here on, times come from CUDA events.
  void release_cupti() { cupti_.reset(); }

  [[nodiscard]] std::string method() const;
  /// Why it is not CUPTI.
  [[nodiscard]] const std::string& refusal() const { return refusal_; }
  /// Records that were dropped or had no time. They are in no sample.
  [[nodiscard]] int lost_records() const { return lost_records_; }

 private:
  std::vector<double> time_with_events(const Step& step, int count);

  std::vector<runtime::CudaDevice*> gpus_;
  std::unique_ptr<CuptiActivity> cupti_;
  std::string refusal_;
  int lost_records_ = 0;
};

}  // namespace megaloom
