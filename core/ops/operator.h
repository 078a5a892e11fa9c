#pragma once

// What every operator's header needs. An operator is a plain struct with:
//   kName                 how it prints
//   output, inputs()      its operands; an unused one is an empty view
//   outputs()             only if it has more than `output`: all of them, that one first
//   attributes()          the rest of it, as text
//   evaluate(Evaluation&) its float32 reference
//   tile(TileContext)     its tasks, their regions and their tile; not if the split pass always replaces it

#include <string>
#include <vector>

#include "core/ir/expression.h"
#include "core/ir/task_grid.h"

namespace megaloom {

class Evaluation;

/// Root-mean-square normalization, whether it stands alone or is another operator's prologue.
struct Norm {
  View gain;  ///< its width is that of the groups that are normalized
  float epsilon = 0;
  bool adds_one = false;  ///< to the gain
  bool centers = false;   ///< subtracts the mean first, as a layer norm does. Only a Linear can
  View shift;             ///< of a layer norm

  explicit operator bool() const { return static_cast<bool>(gain); }
};

/// Rotary position embedding, pairing element i of a head with element i + n, for n frequencies.
struct Rotation {
  View frequencies;
  float scale = 1;

  explicit operator bool() const { return static_cast<bool>(frequencies); }
  bool operator==(const Rotation&) const = default;
};

/// One token's block of a view, for grids whose axes are tokens and blocks.
inline Access block_access(AccessMode mode, const View& view, int64_t block) {
  return {mode, view.tensor, {Span::along(0), Span::along(1, block, view)}};
}

}  // namespace megaloom
