#pragma once

#include "core/ir/plan.h"
#include "runtime/launcher/cuda_device.h"
#include "runtime/launcher/weights.h"

namespace megaloom {

/// A step's matrix products alone, by cuBLAS, as one CUDA graph: a bound on any engine built on it. It reads the packed
/// weights as if they were row-major, which takes the same time and no second copy; so its results mean nothing.
std::function<void()> record_cublas_products(launcher::CudaDevice& device, const Plan& plan,
                                             const launcher::Weights& weights);

}  // namespace megaloom
