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

std::vector<float> seeded_inputs(std::span<const Port> inputs, int seed) {
  std::vector<float> values;
  for (const Port& port : inputs) {
    values.resize(values.size() + port.view.width);
    const std::span own = std::span(values).last(port.view.width);
    if (port.type == DType::kI32) {
      std::string key = port.name + std::to_string(seed);
      for (float& value : own) {
        value = static_cast<float>(stable_hash(key) % port.limit);
        key = std::to_string(stable_hash(key));
      }
    } else {
      WeightSource().read({.name = port.name, .spread = 1.75F}, seed * port.view.width, own);
    }
  }
  return values;
}

std::vector<float> input_of(const Row& row, std::span<const Port> inputs, std::size_t index) {
  switch (inputs[index].source) {
    case Port::Source::kToken: return {static_cast<float>(row.token)};
    case Port::Source::kPosition: return {static_cast<float>(row.position)};
    case Port::Source::kSequence: return {static_cast<float>(row.sequence)};
    case Port::Source::kCaller: break;
  }
  if (row.inputs.empty()) return std::vector<float>(inputs[index].view.width);
  auto first = row.inputs.begin();
  for (const Port& earlier : inputs.first(index)) first += earlier.view.width;
  return {first, first + inputs[index].view.width};
}

}  // namespace megaloom
