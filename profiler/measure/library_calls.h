#pragma once

#include <variant>

#include "core/ir/plan.h"
#include "profiler/measure/nccl.h"

namespace megaloom {

/// output[tokens, rows] = input[tokens, columns] x weight[rows, columns]^T
struct LibraryProduct {
  int rows;
  int columns;
  int tokens;
};

using LibraryCall = std::variant<LibraryProduct, Nccl::Exchange>;

/// What each rank of an engine built on cuBLAS and NCCL would ask of them for a plan's step, in order.
std::vector<LibraryCall> library_calls(const Plan& plan);

}  // namespace megaloom
