#pragma once

#include "core/ops/operator.h"

namespace megaloom {

/// Writes the table of a grouping. Only the compiler makes one, so it has no reference.
struct Group {
  static constexpr const char* kName = "group";

  View output;
  Grouping grouping;

  static int64_t scratch_bytes(const Grouping& grouping) { return 12 * round_up(grouping.groups, 32); }

  std::vector<View*> inputs() { return {&grouping.keys}; }
  [[nodiscard]] std::string attributes() const;
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

/// The grid of a product that multiplies each block by its own group's rows of the weight, without its tile. The input
/// has a row for each token, or one for each of its slots. A task takes a multiple of `unit` strips, in argument 0.
TaskGrid grouped_product(const TileContext& context, const Grouping& grouping, const View& output, const View& input,
                         const View& weight, int64_t unit);

}  // namespace megaloom
