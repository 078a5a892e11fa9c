#pragma once

#ifdef MEGALOOM_EMULATED
#include "emulator/primitives.h"
#else
#include "codegen/device/arch/hopper.cuh"
#include "codegen/device/arch/wgmma.cuh"
#endif
