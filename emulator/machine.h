#pragma once

#include "manifest/abi.h"

namespace megaloom::emulator {

struct ThreadState {
  int index;
  int block;
  int blocks;
  char* shared;
};

enum class Scope : unsigned char { kWarp, kConsumers, kConsumersAndFeeders, kBlock };

/// Where wgmma's B lies, as codegen/device/arch/wgmma.cuh describes it.
struct WgmmaOperand {
  const char* rows;
  int columns;
  int k;
  int slab_bytes;  ///< if not 0, its rows are the inner dimension
  bool adds;
};

/// What emulated device code asks of the host. It crosses into a loaded library, so it is only virtual calls.
class Machine {
 public:
  virtual ~Machine() = default;

  virtual void sync(Scope scope) = 0;
  virtual abi::u32 shuffle_xor(abi::u32 value, int lanes) = 0;
  virtual void mma(float* sums, const abi::u32* a, abi::u32 b0, abi::u32 b1) = 0;

  /// Takes effect as late as it may: at the wait that requires it.
  virtual void wgmma(float* sums, const abi::u32* a, const WgmmaOperand& b) = 0;
  /// With the lane's two rows of A in shared memory.
  virtual void wgmma(float* sums, const char* upper, const char* lower, const WgmmaOperand& b) = 0;
  virtual void wgmma_commit() = 0;
  virtual void wgmma_await(int pending_groups) = 0;

  virtual void barrier_init(void* barrier, int arrivals) = 0;
  virtual void barrier_arrive(void* barrier, abi::u32 expected_bytes) = 0;
  virtual bool barrier_try_wait(void* barrier, abi::u32 parity) = 0;
  virtual bool barrier_test(void* barrier, abi::u32 parity) = 0;
  virtual void fence_async() = 0;
  /// Faults if this thread has passed a barrier of other threads since its last fence: it could overtake their reads.
  virtual void bulk_copy(void* destination, const void* source, abi::u32 bytes, void* barrier) = 0;
  virtual void copy_box(char* destination, const abi::MatrixView& matrix, int row, int column, void* barrier) = 0;
  virtual void copy_async(void* destination, const void* source) = 0;
  virtual void barrier_arrive_after_copies(void* barrier) = 0;

  /// Sleeps until some thread announces a store, or time passes.
  virtual void await_store() = 0;
  virtual void announce_store() = 0;
  virtual abi::u64 now_ns() = 0;
  /// Ends the launch; does not return.
  virtual void fault(const char* cause) = 0;

  const ThreadState* thread = nullptr;  ///< the one that is running
};

}  // namespace megaloom::emulator
