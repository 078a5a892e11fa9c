#include "core/reference/decoder.h"

#include <algorithm>

#include "core/reference/weight_source.h"

namespace megaloom {

std::vector<int> pins_of(std::span<const Row> rows, int64_t router, int64_t top_k, int64_t stride) {
  std::vector<int> pins(rows.size() * stride, -1);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    if (!rows[row].route.empty()) std::copy_n(&rows[row].route.at(router * top_k), top_k, &pins[row * stride]);
  }
  return pins;
}

void fill_input(const Row& row, std::span<float> values) {
  WeightSource().read({.name = "input", .spread = 1.75F}, row.token * std::ssize(values), values);
}

}  // namespace megaloom
