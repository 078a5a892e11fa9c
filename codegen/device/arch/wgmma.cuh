#pragma once

// A warpgroup's asynchronous matmuls, which only Hopper has. warp_matmuls.cuh stands in for them elsewhere.

namespace megaloom::device {

MEGALOOM_DEVICE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
MEGALOOM_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kPending>
MEGALOOM_DEVICE void wgmma_await() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}
/// Keeps the compiler from reading sums before the wait that precedes this.
template <int kSums>
MEGALOOM_DEVICE void wgmma_settle(float (&sums)[kSums]) {
  MEGALOOM_UNROLL
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

#define MEGALOOM_SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define MEGALOOM_SUMS_16(i) MEGALOOM_SUMS_4(i), MEGALOOM_SUMS_4(i + 4), MEGALOOM_SUMS_4(i + 8), MEGALOOM_SUMS_4(i + 12)
#define MEGALOOM_SUMS_32(i) MEGALOOM_SUMS_16(i), MEGALOOM_SUMS_16(i + 16)
#define MEGALOOM_SUMS_64(i) MEGALOOM_SUMS_32(i), MEGALOOM_SUMS_32(i + 32)
#define MEGALOOM_NAMES_32                                                \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15" \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define MEGALOOM_NAMES_64                                                            \
  MEGALOOM_NAMES_32                                                                  \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define MEGALOOM_NAMES_128                                                                       \
  MEGALOOM_NAMES_64                                                                              \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"             \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"             \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define MEGALOOM_WGMMA(shape, names, operands, inputs, ...) \
  asm volatile("wgmma.mma_async.sync.aligned." shape ".f32.bf16.bf16 {" names "}, " operands ";" : __VA_ARGS__ : inputs)
#define MEGALOOM_FROM_REGISTERS                                                                        \
  "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]), "l"(descriptor), "n"(kAdds ? 1 : 0), \
      "n"(kSlabBytes > 0 ? 1 : 0)
#define MEGALOOM_FROM_MEMORY "l"(of_a), "l"(of_b)

/// Of an operand in shared memory, in steps of 16 bytes.
template <bool kSwizzled, u64 kLeadingBytes, u64 kStrideBytes>
MEGALOOM_DEVICE u64 descriptor_of(const char* start, u32 steps) {
  const u32 low = static_cast<u32>(kLeadingBytes / 16 << 16) + shared_address(start) / 16 % 0x4000 + steps;
  u64 descriptor;
  asm("mov.b64 %0, {%1, %2};"
      : "=l"(descriptor)
      : "r"(low), "n"(u32{kSwizzled} << 30 | static_cast<u32>(kStrideBytes / 16)));
  return descriptor;
}

/// For each of four warps, sums (16 x 2 kSums) += a (16 x 16) x b^T, in mma's layouts. b is fragment `k` of 2 kSums
/// rows of 128 bytes at `rows`, which is aligned to 1024; 16-byte piece i of row r lies at i ^ r % 8.
/// With `kSlabBytes` it is a x b instead: b is rows 16 k and on, and each 64 of its columns lie so far from the last.
template <bool kAdds = true, int kSlabBytes = 0, int kSums>
MEGALOOM_DEVICE void wgmma(float (&sums)[kSums], const Words<4>& a, const char* rows, int k) {
  const u64 descriptor =
      descriptor_of<true, (kSlabBytes > 0 ? kSlabBytes : 16), 1024>(rows, (kSlabBytes > 0 ? 128 : 2) * k);
  if constexpr (kSums == 32) {
    MEGALOOM_WGMMA("m64n64k16", MEGALOOM_NAMES_32, "{%32, %33, %34, %35}, %36, %37, 1, 1, %38", MEGALOOM_FROM_REGISTERS,
                   MEGALOOM_SUMS_32(0));
  } else if constexpr (kSums == 64) {
    MEGALOOM_WGMMA("m64n128k16", MEGALOOM_NAMES_64, "{%64, %65, %66, %67}, %68, %69, 1, 1, %70",
                   MEGALOOM_FROM_REGISTERS, MEGALOOM_SUMS_64(0));
  } else {
    static_assert(kSums == 128);
    MEGALOOM_WGMMA("m64n256k16", MEGALOOM_NAMES_128, "{%128, %129, %130, %131}, %132, %133, 1, 1, %134",
                   MEGALOOM_FROM_REGISTERS, MEGALOOM_SUMS_64(0), MEGALOOM_SUMS_64(64));
  }
}

/// The same with the warpgroup's a in shared memory, as 8 x 8 matrices of 128 bytes. Each 8 of its rows lie
/// `kBandBytes` after the last, and each 8 of its columns 256.
template <int kBandBytes, int kSums>
MEGALOOM_DEVICE void wgmma(float (&sums)[kSums], const char* a, const char* rows, int k) {
  const u64 of_a = descriptor_of<false, 256, kBandBytes>(a, 32 * k);
  const u64 of_b = descriptor_of<true, 16, 1024>(rows, 2 * k);
  if constexpr (kSums == 32) {
    MEGALOOM_WGMMA("m64n64k16", MEGALOOM_NAMES_32, "%32, %33, 1, 1, 1, 0, 0", MEGALOOM_FROM_MEMORY,
                   MEGALOOM_SUMS_32(0));
  } else if constexpr (kSums == 64) {
    MEGALOOM_WGMMA("m64n128k16", MEGALOOM_NAMES_64, "%64, %65, 1, 1, 1, 0, 0", MEGALOOM_FROM_MEMORY,
                   MEGALOOM_SUMS_64(0));
  } else {
    static_assert(kSums == 128);
    MEGALOOM_WGMMA("m64n256k16", MEGALOOM_NAMES_128, "%128, %129, 1, 1, 1, 0, 0", MEGALOOM_FROM_MEMORY,
                   MEGALOOM_SUMS_64(0), MEGALOOM_SUMS_64(64));
  }
}

}  // namespace megaloom::device
