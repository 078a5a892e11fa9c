#pragma once

#include <string>

namespace megaloom {

/// What a user trades for speed. It changes results, so it belongs to the workload and is no knob.
struct Precision {
  static constexpr const char* kUsualCache = "bf16";

  std::string quantize;                ///< "fp8", "int4", "mxfp4" or "nvfp4"; empty to take the weights as they are
  std::string kv_cache = kUsualCache;  ///< or "fp8"

  bool operator==(const Precision&) const = default;
};

}  // namespace megaloom
