#pragma once

#include "core/ir/tensor.h"

namespace megaloom {

/// A division of rows that only the data decides. Each token has `slots` rows, each with a key that names its group;
/// one token's keys differ. A task on the device cuts every group into blocks, and writes a table of them.
struct Grouping {
  View keys;  ///< the first `slots` integers of each token's row
  View table;
  int64_t groups = 0;
  int64_t slots = 0;
  int64_t block_rows = 0;
  int64_t most_blocks = 0;

  // The parts of the table.
  /// The count of blocks, then each group's first block, then the count again.
  [[nodiscard]] View prefix_sum() const { return {table.tensor, 0, round_up(groups + 2, 4)}; }
  [[nodiscard]] View blocks() const { return {table.tensor, prefix_sum().width, 2 * most_blocks}; }
  [[nodiscard]] View members() const {
    const int64_t offset = blocks().offset + blocks().width;
    return {table.tensor, offset, table.width - offset};
  }

  explicit operator bool() const { return static_cast<bool>(table); }
  bool operator==(const Grouping&) const = default;
};

/// What a grid has to do with its grouping.
enum class GroupUse : std::uint8_t {
  kNone,
  kMakes,   ///< it writes the table
  kBlocks,  ///< its first axis counts blocks. Tasks past the last block are void: they touch nothing but the table
  kLists,   ///< it reads some tokens' rows of a grid of blocks, and so waits for the groups that their keys list
};

}  // namespace megaloom
