#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "runtime/launcher/cuda_device.h"

namespace megaloom {

/// Queues one kernel, or one graph.
using Step = std::function<void()>;

/// Times steps on the GPU's own clock: with CUPTI, or with CUDA events where CUPTI refuses.
class Timer {
 public:
  explicit Timer(launcher::CudaDevice& device);
  ~Timer();

  /// Runs a step `count` times back to back, after one run to warm up. Returns microseconds.
  std::vector<double> time(const Step& step, int count);
  /// Takes turns, so that a drift in the card's speed touches every step alike.
  std::vector<std::vector<double>> interleave(const std::vector<Step>& steps, int rounds, int count);

  /// From here on, times come from CUDA events.
  void release_cupti();

  [[nodiscard]] std::string method() const { return cupti_ ? "CUPTI" : "CUDA events"; }
  /// Why it is not CUPTI.
  [[nodiscard]] const std::string& refusal() const { return refusal_; }
  /// Records that were dropped or had no time. They are in no sample.
  [[nodiscard]] int lost_records() const { return lost_records_; }

 private:
  std::vector<double> time_with_events(const Step& step, int count);

  launcher::CudaDevice& device_;
  std::unique_ptr<class CuptiActivity> cupti_;
  std::string refusal_;
  int lost_records_ = 0;
};

}  // namespace megaloom
