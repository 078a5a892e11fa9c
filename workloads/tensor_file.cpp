#include "workloads/tensor_file.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/reference/weight_source.h"
#include "core/support/error.h"
#include "core/support/text.h"
#include "workloads/checkpoint/safetensors.h"

namespace megaloom {
namespace {

const TensorEntry& entry_of(const SafetensorsFile& file, const Port& port) {
  const auto found = file.tensors().find(port.name);
  if (found != file.tensors().end()) return found->second;
  std::vector<std::string> names;
  for (const auto& [name, entry] : file.tensors()) names.push_back(name);
  throw InputError("{}: has no tensor named {}; of those that it has, {}", file.path(), port.name,
                   suggestion(port.name, names));
}

template <class Stored>
std::vector<float> converted(std::span<const std::byte> bytes) {
  std::vector<Stored> stored(bytes.size() / sizeof(Stored));
  std::memcpy(stored.data(), bytes.data(), bytes.size());
  std::vector<float> values(stored.size());
  std::ranges::transform(stored, values.begin(), [](Stored one) { return within_bf16(static_cast<double>(one)); });
  return values;
}

std::vector<float> values_of(const SafetensorsFile& file, const Port& port, const Inputs& inputs) {
  const auto& [type, shape, bytes] = entry_of(file, port);
  if (shape != whole_shape(inputs, port)) {
    throw InputError("{}: {} has shape [{}], and must have [{}]", file.path(), port.name, join(shape, ", "),
                     join(whole_shape(inputs, port), ", "));
  }
  const std::map<std::string, std::size_t> sizes =
      port.type == DType::kI32 ? std::map<std::string, std::size_t>{{"I32", 4}, {"I64", 8}}
                               : std::map<std::string, std::size_t>{{"BF16", 2}, {"F16", 2}, {"F32", 4}, {"F64", 8}};
  if (!sizes.contains(type)) {
    throw InputError("{}: {} has type {}, and must have {}", file.path(), port.name, type,
                     join(sizes, " or ", [](const auto& one) { return one.first; }));
  }
  const std::size_t count = inputs.rows.size() * port.view.width;
  if (bytes.size() != count * sizes.at(type))
    throw InputError("{}: {} does not hold what its shape needs; the file is damaged", file.path(), port.name);
  if (type == "I32") return converted<std::int32_t>(bytes);
  if (type == "I64") return converted<int64_t>(bytes);
  if (type == "F64") return converted<double>(bytes);
  if (type == "F32") return converted<float>(bytes);
  std::vector<float> values(count);
  read_numbers(stored_numbers(type == "BF16" ? abi::Plane::kBf16 : abi::Plane::kF16, bytes), 0, values);
  return values;
}

Outputs side_by_side(const SafetensorsFile& file, const std::vector<Port>& ports, const Inputs& inputs) {
  Outputs rows(inputs.rows.size());
  for (const Port& port : ports) {
    const std::vector<float> values = values_of(file, port, inputs);
    for (std::size_t index = 0; index < values.size(); ++index) {
      // The kernels cannot check what they gather by.
      if (port.type == DType::kI32 && (values[index] < 0 || values[index] >= static_cast<float>(port.limit)))
        throw InputError("{}: value {} of {} is {:.0f}, and must be from 0 to {}", file.path(), index, port.name,
                         values[index], port.limit - 1);
      if (port.limit > 0 && std::isfinite(values[index]) && std::abs(values[index]) >= static_cast<float>(port.limit))
        throw InputError("{}: value {} of {} is {}, and the graph is accurate in bfloat16 only between -{} and {}",
                         file.path(), index, port.name, values[index], port.limit, port.limit);
      rows[index / port.view.width].push_back(values[index]);
    }
  }
  return rows;
}

}  // namespace

float within_bf16(double value) {
  constexpr double kLargest = from_bf16(0x7F7F);
  return static_cast<float>(std::isfinite(value) ? std::clamp(value, -kLargest, kLargest) : value);
}

std::vector<int64_t> whole_shape(const Inputs& inputs, const Port& port) {
  std::vector<int64_t> shape = inputs.token_shape;
  shape.insert(shape.end(), port.shape.begin(), port.shape.end());
  return shape;
}

Inputs read_inputs(const std::filesystem::path& path, const Graph& graph) {
  const SafetensorsFile file(path);
  const Port& first = graph.inputs.front();
  const std::vector<int64_t>& shape = entry_of(file, first).shape;
  if (shape.size() != graph.token_axes.size() + first.shape.size()) {
    throw InputError("{}: {} has shape [{}], and must have [{}{}{}]", file.path(), first.name, join(shape, ", "),
                     join(graph.token_axes, ", ", [](const TokenAxis& axis) { return axis.text(); }),
                     first.shape.empty() ? "" : ", ", join(first.shape, ", "));
  }
  Inputs inputs;
  int64_t tokens = 1;
  for (const auto& [name, most] : graph.token_axes) {
    const int64_t size = inputs.token_shape.emplace_back(name.empty() ? most : shape[inputs.token_shape.size()]);
    if (size < 1 || size > most)
      throw InputError("{}: {} makes {} {}, and the graph allows 1 to {}", file.path(), first.name, name, size, most);
    tokens *= size;
    if (tokens > kMaxTokensWithoutCache)
      throw InputError("{}: a step takes at most {} tokens", file.path(), kMaxTokensWithoutCache);
  }
  const auto length = static_cast<int>(inputs.token_shape.back());
  for (int token = 0; token < tokens; ++token) inputs.rows.push_back({token / length, token % length});
  Outputs values = side_by_side(file, graph.inputs, inputs);
  for (int token = 0; token < tokens; ++token) inputs.rows[token].inputs = std::move(values[token]);
  return inputs;
}

Outputs read_outputs(const std::filesystem::path& path, const Graph& graph, const Inputs& inputs) {
  return side_by_side(SafetensorsFile(path), graph.outputs, inputs);
}

void write_outputs(const std::filesystem::path& path, const Graph& graph, const Inputs& inputs,
                   const Outputs& outputs) {
  std::map<std::string, std::vector<float>> values;
  std::map<std::string, TensorEntry> tensors;
  int64_t first = 0;
  for (const Port& port : graph.outputs) {
    for (const std::vector<float>& row : outputs)
      std::copy_n(&row[first], port.view.width, std::back_inserter(values[port.name]));
    tensors[port.name] = {"F32", whole_shape(inputs, port), std::as_bytes(std::span(values[port.name]))};
    first += port.view.width;
  }
  write_safetensors(path, tensors);
}

}  // namespace megaloom
