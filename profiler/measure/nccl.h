#pragma once

#include <chrono>

#include "core/ops/collective.h"
#include "profiler/capture/toolkit_library.h"
#include "runtime/device/cuda_device.h"

namespace megaloom {

/// One NCCL communicator over some GPUs of this process, loaded on demand. Throws an EnvironmentError if NCCL is
/// missing or fails. The GPUs must outlive it, and graphs that captured it must not.
class Nccl {
 public:
  struct Exchange {
    Collective::Kind kind;
    DType type;
    std::size_t count;  ///< of values in a rank's share; in an all-reduce, in the whole
  };

  /// One GPU's memory for an exchange.
  struct Ends {
    const void* source;
    void* destination;
  };

  explicit Nccl(std::vector<runtime::CudaDevice*> gpus, std::chrono::seconds patience = std::chrono::minutes(2));
  /// Also ends whatever is stuck.
  ~Nccl();
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;

  /// On each GPU's stream.
  void enqueue(const Exchange& exchange, std::span<const Ends> ends) const;

 private:
  void enqueue_on(std::size_t rank, const Exchange& exchange, const Ends& ends) const;

  ToolkitLibrary library_{"nccl", 2};
  int (*abort_)(void*) = library_.find<int(void*)>("ncclCommAbort");
  std::vector<runtime::CudaDevice*> gpus_;
  std::vector<void*> communicators_;
};

}  // namespace megaloom
