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

struct TaskSize {
  int64_t unit = 1;  ///< a task takes a multiple of so many strips
  int waves = 4;     ///< tasks per SM, by default
};

/// How many strips of a group's rows a task takes, if the step has so many groups.
int64_t strips_of_a_group(const TileContext& context, int64_t group_rows, int64_t touched, TaskSize size);

/// The grid of a product that multiplies each block by its own group's rows of the weight, without its tile. The input
/// has a row for each token, or one for each of its slots. Argument 0 is the strips of a task.
TaskGrid grouped_product(const TileContext& context, const Grouping& grouping, const View& output, const View& input,
                         const View& weight, TaskSize size);

}  // namespace megaloom
