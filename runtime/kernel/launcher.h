#pragma once

#include <map>
#include <optional>
#include <tuple>

#include "runtime/kernel/kv_cache.h"
#include "runtime/kernel/weights.h"

namespace megaloom::runtime {

/// Tasks are numbered in dependency order, so the first that stalled held up the others.
inline auto order_of(const abi::Stall& stall) {
  return std::tuple(stall.kind == abi::kNoStall, stall.kind == abi::kQueueStall, stall.kind != abi::kRankStall,
                    stall.task.id);
}

/// Runs one compiled kernel over given weights and a given cache. All of its arguments must outlive it.
class Launcher {
 public:
  /// Inputs and outputs that are not `bound` get memory of the launcher's own.
  Launcher(Device& device, Module& module, const Manifest& manifest, const Weights& weights, const CacheView& cache,
           Bindings bound = {});

  /// What the constructor allocates, if each allocation is rounded up to `alignment`.
  static std::int64_t device_bytes(const Manifest& manifest, const Bindings& bound, std::int64_t alignment);

  /// Where an input or an output lies.
  struct Rows {
    Address address;
    std::int64_t stride;
  };
  [[nodiscard]] Rows rows(const std::string& name) const;

  [[nodiscard]] const Manifest& manifest() const { return manifest_; }

  /// Queues one step. The persistent kernel's step is one launch: no allocation, copy or synchronization.
  /// A program's tokens are sequences of `sequence_tokens`; 0 makes them one.
  void enqueue(int tokens, int sequence_tokens = 0);
  /// The same without a CUDA graph of its own, for a caller who may be capturing one.
  void enqueue_directly(int tokens, int sequence_tokens = 0);
  /// Queues the serving loop, given its description in device memory.
  void enqueue_serving(const abi::Serving* serving, unsigned most_steps);
  /// Waits for the queued steps. If one hung, throws an error that names the SM, the task and the event; the launcher
  /// can then be used again.
  void finish();

  /// A kernel compiled with tracing needs this before its first step.
  void set_trace(const abi::TraceBuffers& buffers) { args_.trace = buffers; }

 private:
  friend class Team;

  [[nodiscard]] abi::LaunchArgs step_args(int tokens, int sequence_tokens) const;
  /// The first wait that gave up, if any did. Waits for the queued steps.
  [[nodiscard]] std::optional<abi::Stall> first_stall() const;
  [[nodiscard]] Address address(const Manifest::Tensor& tensor) const;
  [[nodiscard]] std::vector<abi::Operator> bind_operators(std::span<Launcher* const> ranks = {}) const;
  [[nodiscard]] std::string describe(const abi::Stall& stall) const;
  void reset_events();
  [[nodiscard]] KernelCall call_of(const Manifest::Launch& launch, const void* args) const;
  void launch_all(abi::LaunchArgs args);

  Device& device_;
  Module& module_;
  const Manifest& manifest_;
  const Weights& weights_;
  const CacheView& cache_;
  Bindings bound_;
  int workers_;

  Buffer exchange_;
  Buffer workspace_;
  Buffer mailbox_;
  Buffer counters_;
  Buffer states_;
  Buffer aborted_;
  Buffer stalls_;
  Buffer operators_;
  Buffer tasks_;
  Buffer links_;
  Buffer gates_;
  Buffer steps_;
  Buffer peers_;
  abi::LaunchArgs args_;
  std::map<std::pair<int, int>, std::function<void()>> graphs_;  ///< of the kernel-per-operator baseline, by shape
};

}  // namespace megaloom::runtime
