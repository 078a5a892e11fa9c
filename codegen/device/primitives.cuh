#pragma once

#ifdef MEGALOOM_EMULATED
#include "runtime/emulator/primitives.h"
#else
#include "codegen/device/hopper.cuh"
#include "codegen/device/wgmma.cuh"
#endif
