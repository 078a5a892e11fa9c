#pragma once

#include "core/ir/tensor.h"

namespace megaloom {

/// The machine and the shapes that a plan is made for.
struct Target {
  int workers = 132;  ///< one per SM
  int64_t shared_bytes = int64_t{227} * 1024;
  int batch = 1;    ///< the plan runs any batch up to this
  int context = 1;  ///< the plan is tuned for this length and runs any

  [[nodiscard]] Bounds bounds() const { return {{kTokens, batch}, {kSequences, batch}, {kContext, context}}; }
};

/// Tokens lie on the tensor core's 8 columns.
inline constexpr int kMaxBatch = 8;
inline constexpr int64_t kConsumerWarps = 8;
inline constexpr int64_t kKvPageTokens = 64;

}  // namespace megaloom
