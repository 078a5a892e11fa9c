#pragma once

#include <string>
#include <vector>

#include "core/ir/tensor.h"

namespace megaloom {

struct Graph;

/// What a user trades for speed. It changes results, so it belongs to the workload and is no knob.
struct Precision {
  static constexpr const char* kUsualCache = "bf16";

  std::string quantize;                ///< "fp8", "int4", "mxfp4" or "nvfp4"; empty to take the weights as they are
  std::string kv_cache = kUsualCache;  ///< or "fp8"

  bool operator==(const Precision&) const = default;
};

/// Gives a graph's projections and caches their formats.
void apply(const Precision& precision, Graph& graph);

/// The matrices that are quantized unless a checkpoint says otherwise: not an embedding, a head or a router.
std::vector<TensorId> projections_of(const Graph& graph);
/// Refuses groups that do not divide its rows.
void set_format(Tensor& weight, const abi::WeightFormat& format);

}  // namespace megaloom
