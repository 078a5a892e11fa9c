#include "core/reference/decoder.h"

#include <algorithm>

#include "core/reference/weight_source.h"
#include "core/support/text.h"

namespace megaloom {

std::vector<int> pins_of(std::span<const Row> rows, int64_t router, int64_t top_k, int64_t stride) {
  std::vector<int> pins(rows.size() * stride, -1);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    if (!rows[row].route.empty()) std::copy_n(&rows[row].route.at(router * top_k), top_k, &pins[row * stride]);
  }
  return pins;
}

std::vector<float> input_of(const Row& row, std::span<const Port> inputs, std::size_t index) {
  const Port& port = inputs[index];
  std::vector<float> values(port.view.width);
  if (!row.inputs.empty()) {
    auto first = row.inputs.begin();
    for (const Port& earlier : inputs.first(index)) first += earlier.view.width;
    std::copy_n(first, values.size(), values.begin());
  } else if (port.type == DType::kI32) {
    values[0] = static_cast<float>(stable_hash(port.name + std::to_string(row.token)) % port.limit);
  } else {
    WeightSource().read({.name = port.name, .spread = 1.75F}, row.token * port.view.width, values);
  }
  return values;
}

}  // namespace megaloom
