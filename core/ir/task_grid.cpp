#include "core/ir/task_grid.h"

#include "core/support/text.h"

namespace megaloom {

Tile::Constant::Constant(const char* constant_name, int64_t number)
    : type("int"), name(constant_name), value(std::to_string(number)) {}
Tile::Constant::Constant(const char* constant_name, float number)
    : type("float"), name(constant_name), value(float_literal(number)) {}
Tile::Constant::Constant(const char* constant_name, bool flag)
    : type("bool"), name(constant_name), value(flag ? "true" : "false") {}

Tile& Tile::with_format(const abi::WeightFormat& format) {
  constants.insert(constants.end(), {{"kElement", static_cast<int64_t>(format.element)},
                                     {"kScaleRows", int64_t{format.group.rows}},
                                     {"kScaleColumns", int64_t{format.group.columns}}});
  return *this;
}

std::vector<Coordinates> enumerate(const std::vector<Extent>& shape, const Bounds& bounds) {
  std::array<int64_t, kMaxGridRank> sizes = {1, 1, 1};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) sizes.at(axis) = shape[axis].at(bounds);
  std::vector<Coordinates> points;
  for (int i = 0; i < sizes[0]; ++i) {
    for (int j = 0; j < sizes[1]; ++j) {
      for (int k = 0; k < sizes[2]; ++k) points.push_back({i, j, k});
    }
  }
  return points;
}

}  // namespace megaloom
