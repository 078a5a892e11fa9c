#pragma once

#include "core/ir/plan.h"
#include "runtime/device/cuda_device.h"
#include "runtime/kernel/weights.h"

namespace megaloom {

/// One rank's GPU and its weights.
struct RankOnGpu {
  runtime::CudaDevice* gpu;
  const runtime::Weights* weights;
};

/// A step's matrix products alone, by cuBLAS, and if the plan has ranks its collectives by NCCL, as one CUDA graph on
/// each GPU: a bound on any engine built on them. It reads the packed weights as if they were row-major, which takes
/// the same time and no second copy; so its results mean nothing. Throws an EnvironmentError if it cannot be had.
std::function<void()> record_cublas_products(std::span<const RankOnGpu> ranks, const Plan& plan);

}  // namespace megaloom
