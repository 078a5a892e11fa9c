#pragma once

// Bulk copies (TMA), which may be called only where kHasBulkCopy.

// On sm_120, a copy into a cluster's memory becomes a call, which takes gigabytes for its stack.
#if __CUDA_ARCH__ > 900
#define MEGALOOM_COPY_SPACE "shared::cta"
#else
#define MEGALOOM_COPY_SPACE "shared::cluster"
#endif

namespace megaloom::device {

MEGALOOM_DEVICE void barrier_arrive(Barrier& barrier, u32 times) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(&barrier)), "r"(times) : "memory");
}
MEGALOOM_DEVICE void barrier_arrive_expecting(Barrier& barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(&barrier)), "r"(bytes)
               : "memory");
}
/// Streamed bytes are read once a step, so they must not push activations and tables out of L2.
MEGALOOM_DEVICE void bulk_copy(void* destination, const void* source, u32 bytes, Barrier& landed) {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  asm volatile("cp.async.bulk." MEGALOOM_COPY_SPACE
               ".global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::"r"(
                   shared_address(destination)),
               "l"(source), "r"(bytes), "r"(shared_address(&landed)), "l"(policy)
               : "memory");
}
/// Once a launch, before the block first uses a map that the host wrote.
MEGALOOM_DEVICE void acquire_map(const TensorMap* map) {
  asm volatile("fence.proxy.tensormap::generic.acquire.sys [%0], 128;" ::"l"(map) : "memory");
}
MEGALOOM_DEVICE void prefetch_map(const void* map) { asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory"); }
MEGALOOM_DEVICE void copy_box(void* destination, const void* map, int row, int column, Barrier& landed) {
  asm volatile("cp.async.bulk.tensor.2d." MEGALOOM_COPY_SPACE
               ".global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(shared_address(destination)),
               "l"(map), "r"(column), "r"(row), "r"(shared_address(&landed))
               : "memory");
}

}  // namespace megaloom::device
