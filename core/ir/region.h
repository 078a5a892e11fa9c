#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "core/ir/tensor.h"

namespace megaloom {

inline constexpr int kMaxGridRank = 3;
/// A task's place in its operator's grid.
using Coordinates = std::array<int, kMaxGridRank>;

struct Interval {
  int64_t begin = 0;
  int64_t end = 0;

  [[nodiscard]] int64_t size() const { return std::max<int64_t>(end - begin, 0); }
  [[nodiscard]] Interval operator&(Interval other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
};

/// The indices that a task touches along one dimension, affine in one of its coordinates.
struct Span {
  static constexpr int64_t kUnbounded = int64_t{1} << 40;

  int axis = -1;  ///< the coordinate that moves the span, if any
  int64_t offset = 0;
  int64_t length = kUnbounded;  ///< also the step from one task to the next
  int64_t limit = kUnbounded;

  static Span all() { return {}; }
  static Span along(int axis, int64_t length = 1) { return {.axis = axis, .length = length}; }
  static Span of(const View& view) { return {.offset = view.offset, .length = view.width}; }
  /// Consecutive blocks of a view; the last may be short.
  static Span along(int axis, int64_t length, const View& view) {
    return {axis, view.offset, length, view.offset + view.width};
  }

  [[nodiscard]] Interval at(const Coordinates& task, int64_t extent) const {
    const int64_t begin = offset + (axis < 0 ? 0 : task[axis] * length);
    return {begin, std::min({begin + length, limit, extent})};
  }
  bool operator==(const Span&) const = default;
};

/// A box in a tensor: one span per dimension.
using Region = std::vector<Span>;

enum class AccessMode : std::uint8_t {
  kRead,     ///< by the consumer warps, once the task's events have fired
  kWrite,    ///< by the consumer warps
  kStream,   ///< by the loader, ahead of any event: so only weights, or a cache's rows of earlier steps
  kAppend,   ///< writes this step's row of a cache
  kUpdate,   ///< streams a sequence's state, and then overwrites it
  kScatter,  ///< writes a part of the region that depends on the data; the grid's tasks write all of it, once
  kGather,   ///< reads only the rows of the task's own group
};

struct Access {
  AccessMode mode;
  TensorId tensor;
  Region region;

  [[nodiscard]] bool reads() const { return mode == AccessMode::kRead || mode == AccessMode::kGather; }
  [[nodiscard]] bool writes() const { return !reads() && mode != AccessMode::kStream; }
};

}  // namespace megaloom
