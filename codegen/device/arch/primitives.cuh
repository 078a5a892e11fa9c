#pragma once

// Only this folder knows instructions. A generated source says what its card lacks; the emulator replaces all inline
// PTX.

namespace megaloom::device {
#ifdef MEGALOOM_WITHOUT_BULK_COPY
constexpr bool kHasBulkCopy = false;
#else
constexpr bool kHasBulkCopy = true;
#endif
#ifdef MEGALOOM_WITHOUT_WGMMA
constexpr bool kHasWgmma = false;
#else
constexpr bool kHasWgmma = true;
#endif
}  // namespace megaloom::device

// clang-format off
#ifdef MEGALOOM_EMULATED
#  include "emulator/primitives.h"
#else
#  include "codegen/device/arch/common.cuh"
#  include "codegen/device/arch/copy_engine.cuh"
#  ifdef MEGALOOM_WITHOUT_BULK_COPY
#    include "codegen/device/arch/ampere.cuh"
#  else
#    include "codegen/device/arch/hopper.cuh"
#  endif
#  ifndef MEGALOOM_WITHOUT_WGMMA
#    include "codegen/device/arch/wgmma.cuh"
#  endif
#endif

#include "codegen/device/arch/streams.cuh"
#ifdef MEGALOOM_WITHOUT_WGMMA
#  include "codegen/device/arch/warp_matmuls.cuh"
#endif
// clang-format on
