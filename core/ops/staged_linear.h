#pragma once

#include <optional>

#include "core/ops/linear.h"

namespace megaloom {

inline constexpr const char* kStagedLinear = "staged_linear";

/// The tile for a matmul whose tasks take a few strips and one block of `tokens` each, if it fits and is wanted.
std::optional<Tile> staged_tile(const Linear& linear, const TileContext& context, const TaskGrid& grid, int64_t tokens);

}  // namespace megaloom
