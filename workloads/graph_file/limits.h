#pragma once

#include "core/support/numeric.h"

namespace megaloom::graph_file {

inline constexpr const char* kVersionKey = "megaloom_graph";
inline constexpr int kVersion = 2;

// docs/graph-files.md states these. They keep every offset on the device within 32 bits.
inline constexpr std::size_t kMostItems = 4096;  ///< of any list
inline constexpr std::size_t kMostAxes = 8;
inline constexpr int64_t kWidestRow = int64_t{1} << 20;
inline constexpr int64_t kWidestRows = int64_t{1} << 26;  ///< of all nodes together
inline constexpr int64_t kLargestProduct = int64_t{1} << 30;
inline constexpr int64_t kLargestVector = int64_t{1} << 28;
inline constexpr int64_t kLargestWeight = int64_t{1} << 32;

}  // namespace megaloom::graph_file
