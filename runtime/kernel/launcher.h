#pragma once

#include <map>

#include "runtime/kernel/kv_cache.h"
#include "runtime/kernel/weights.h"

namespace megaloom::runtime {

/// Tensors, by name, whose memory belongs to someone else.
using Bindings = std::map<std::string, Address>;

/// Runs one compiled kernel over given weights and a given cache. All of its arguments must outlive it.
class Launcher {
 public:
  /// Inputs and outputs that are not `bound` get memory of the launcher's own.
  Launcher(Device& device, Module& module, const Manifest& manifest, const Weights& weights, const CacheView& cache,
           Bindings bound = {}, Workspace* workspace = nullptr);

  /// What the constructor takes of a workspace.
  static std::int64_t workspace_bytes(const Manifest& manifest, const Bindings& bound);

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
  /// The same without a CUDA graph of its own, for a caller who may be capturing one. `serving` lies in device memory,
  /// and is given if its planner wrote the rows.
  void enqueue_directly(int tokens, int sequence_tokens = 0, const abi::Serving* serving = nullptr);
  /// Queues a persistent kernel that plans its own steps, as this bucket of `serving`.
  void enqueue_loop(const abi::Serving* serving, int bucket, unsigned most_steps, bool pauses_for_host);
  /// Queues that planner alone, for any other kernel.
  void enqueue_planner(const abi::Serving* serving, int bucket, bool may_go_on);

  /// For how long an SM may wait for another. At first it is $MEGALOOM_WAIT_LIMIT, or 2, or under a watchdog 0.5.
  void set_wait_limit(double seconds);
  /// Whether its owner writes the whole of each row's Sampling, so that a row can be marked as unwanted.
  void set_skips_rows(bool skips) { args_.skips_rows = skips; }
  /// A kernel compiled with tracing needs this before its first step.
  void set_trace(const abi::TraceBuffers& buffers) { args_.trace = buffers; }

 private:
  friend class Team;

  [[nodiscard]] abi::LaunchArgs step_args(int tokens, int sequence_tokens, const abi::Serving* serving) const;
  [[nodiscard]] Address address(int tensor) const;
  [[nodiscard]] const CacheView::Place& pool(int tensor) const;
  [[nodiscard]] abi::MatrixView view_of(const Manifest::Operand& operand) const;
  /// The distinct ones. Layers share their workspace, so there are few.
  [[nodiscard]] std::vector<abi::MatrixView> mapped_views() const;
  [[nodiscard]] std::vector<std::byte> bind_operators(std::span<Launcher* const> ranks = {}) const;
  void reset_events();
  [[nodiscard]] KernelCall call_of(const Manifest::Launch& launch, const void* args) const;
  void launch_all(abi::LaunchArgs args);

  Device& device_;
  Module& module_;
  const Manifest& manifest_;
  const Weights& weights_;
  const CacheView& cache_;
  int workers_;

  Buffer exchange_;
  Bindings bound_;
  Buffer workspace_;
  Buffer mailbox_;
  Buffer counters_;
  Buffer states_;
  Buffer alarms_;
  Buffer stalls_;
  std::vector<abi::MatrixView> views_;
  Buffer maps_;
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
