#include "workloads/tensor_file.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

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

/// For each value of each token's row: its place in the port's tensor, or -1 past the keys of a short sequence.
std::vector<int64_t> places_of(const Graph& graph, const Port& port, const Inputs& inputs) {
  const std::vector<int> axes = graph.axes_of(port);
  const std::vector<int64_t> shape = whole_shape(graph, inputs, port);
  std::vector<int64_t> sizes = inputs.token_shape;  // of the rows
  sizes.insert(sizes.end(), port.shape.begin(), port.shape.end());
  std::vector<int64_t> strides(sizes.size());
  std::vector<int64_t> counts = sizes;
  std::size_t own = sizes.size();
  int64_t stride = 1;
  for (std::size_t axis = axes.size(); axis-- > 0; stride *= shape[axis]) {
    const std::size_t of_rows = axes[axis] >= 0 ? axes[axis] : --own;
    strides[of_rows] = stride;
    counts[of_rows] = shape[axis];
  }
  std::vector<Indexing::Axis> all;
  all.reserve(sizes.size());
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) all.push_back({sizes[axis], strides[axis], 0, counts[axis]});
  const Indexing indexing = Indexing::of(all, 0, stride);
  std::vector<int64_t> places(inputs.rows.size() * port.view.width);
  for (int64_t index = 0; index < std::ssize(places); ++index) places[index] = indexing.source(index);
  return places;
}

int64_t count_of(const std::vector<int64_t>& shape) {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

std::vector<float> values_of(const SafetensorsFile& file, const Port& port, const std::vector<int64_t>& wanted) {
  const auto& [type, shape, bytes] = entry_of(file, port);
  if (shape != wanted) {
    throw InputError("{}: {} has shape [{}], and must have [{}]", file.path(), port.name, join(shape, ", "),
                     join(wanted, ", "));
  }
  using Sizes = std::map<std::string, std::size_t>;
  const Sizes sizes = port.type == DType::kI32
                          ? Sizes{{"BOOL", 1}, {"U8", 1}, {"I8", 1}, {"I16", 2}, {"I32", 4}, {"I64", 8}}
                          : Sizes{{"BF16", 2}, {"F16", 2}, {"F32", 4}, {"F64", 8}};
  if (!sizes.contains(type)) {
    throw InputError("{}: {} has type {}, and must have {}", file.path(), port.name, type,
                     join(sizes, " or ", [](const auto& one) { return one.first; }));
  }
  const auto count = static_cast<std::size_t>(count_of(shape));
  if (bytes.size() != count * sizes.at(type))
    throw InputError("{}: {} does not hold what its shape needs; the file is damaged", file.path(), port.name);
  if (type == "BOOL" || type == "U8") return converted<std::uint8_t>(bytes);
  if (type == "I8") return converted<std::int8_t>(bytes);
  if (type == "I16") return converted<std::int16_t>(bytes);
  if (type == "I32") return converted<std::int32_t>(bytes);
  if (type == "I64") return converted<int64_t>(bytes);
  if (type == "F64") return converted<double>(bytes);
  if (type == "F32") return converted<float>(bytes);
  std::vector<float> values(count);
  read_numbers(stored_numbers(type == "BF16" ? abi::Plane::kBf16 : abi::Plane::kF16, bytes), 0, values);
  return values;
}

void check_range(const SafetensorsFile& file, const Port& port, const std::vector<float>& values) {
  const auto limit = static_cast<float>(port.limit);
  const int64_t least = port.limit == kIntegerLimit ? 1 - port.limit : 0;  // or else it indexes a table
  for (std::size_t index = 0; index < values.size(); ++index) {
    if (port.type == DType::kI32 && (values[index] < static_cast<float>(least) || values[index] >= limit))
      throw InputError("{}: value {} of {} is {:.0f}, and must be from {} to {}", file.path(), index, port.name,
                       values[index], least, port.limit - 1);
    if (port.limit > 0 && std::isfinite(values[index]) && std::abs(values[index]) >= limit)
      throw InputError("{}: value {} of {} is {}, and the graph is accurate in bfloat16 only between -{} and {}",
                       file.path(), index, port.name, values[index], port.limit, port.limit);
  }
}

Outputs side_by_side(const SafetensorsFile& file, const Graph& graph, const std::vector<Port>& ports,
                     const Inputs& inputs) {
  Outputs rows(inputs.rows.size());
  for (const Port& port : ports) {
    const std::vector<float> values = values_of(file, port, whole_shape(graph, inputs, port));
    check_range(file, port, values);
    int64_t index = 0;
    for (const int64_t place : places_of(graph, port, inputs))
      rows[index++ / port.view.width].push_back(place < 0 ? 0 : values[place]);
  }
  return rows;
}

/// Each is that of the first input that has the axis.
std::vector<int64_t> token_shape_of(const SafetensorsFile& file, const Graph& graph) {
  std::vector<int64_t> sizes;
  sizes.reserve(graph.token_axes.size());
  for (const TokenAxis& axis : graph.token_axes) sizes.push_back(axis.is_fixed ? axis.size : 0);
  for (const Port& port : graph.inputs) {
    const std::vector<int64_t>& shape = entry_of(file, port).shape;
    const std::vector<int> axes = graph.axes_of(port);
    if (shape.size() != axes.size()) {
      throw InputError("{}: {} has shape [{}], and must have [{}]", file.path(), port.name, join(shape, ", "),
                       shape_text(graph, port));
    }
    for (std::size_t index = 0; index < axes.size(); ++index) {
      if (axes[index] < 0 || sizes[axes[index]] > 0) continue;
      const TokenAxis& axis = graph.token_axes[axes[index]];
      if (shape[index] < 1 || shape[index] > axis.size)
        throw InputError("{}: {} makes {} {}, and the graph allows 1 to {}", file.path(), port.name, axis.name,
                         shape[index], axis.size);
      sizes[axes[index]] = shape[index];
    }
  }
  std::ranges::replace(sizes, 0, 1);
  return sizes;
}

}  // namespace

float within_bf16(double value) {
  constexpr double kLargest = from_bf16(0x7F7F);
  return static_cast<float>(std::isfinite(value) ? std::clamp(value, -kLargest, kLargest) : value);
}

std::vector<int64_t> whole_shape(const Graph& graph, const Inputs& inputs, const Port& port) {
  std::vector<int64_t> shape;
  auto own = port.shape.begin();
  for (const int axis : graph.axes_of(port)) {
    const int64_t size = axis >= 0 ? inputs.token_shape[axis] : *own++;
    shape.push_back(axis == Port::kKeyAxis ? inputs.token_shape.back() : size);
  }
  return shape;
}

std::string shape_text(const Graph& graph, const Port& port) {
  auto own = port.shape.begin();
  return join(graph.axes_of(port), ", ", [&](int axis) {
    const std::string text = axis >= 0 ? graph.token_axes[axis].text() : std::to_string(*own++);
    return axis == Port::kKeyAxis ? graph.token_axes.back().text() : text;
  });
}

Inputs read_inputs(const std::filesystem::path& path, const Graph& graph) {
  const SafetensorsFile file(path);
  Inputs inputs = {token_shape_of(file, graph)};
  int64_t tokens = 1;
  for (const int64_t size : inputs.token_shape) {
    tokens *= size;
    if (tokens > kMaxTokensWithoutCache)
      throw InputError("{}: a step takes at most {} tokens", file.path(), kMaxTokensWithoutCache);
  }
  const auto length = static_cast<int>(inputs.token_shape.back());
  for (int token = 0; token < tokens; ++token) inputs.rows.push_back({token / length, token % length});
  Outputs values = side_by_side(file, graph, graph.inputs, inputs);
  for (int token = 0; token < tokens; ++token) inputs.rows[token].inputs = std::move(values[token]);
  return inputs;
}

Outputs read_outputs(const std::filesystem::path& path, const Graph& graph, const Inputs& inputs) {
  return side_by_side(SafetensorsFile(path), graph, graph.outputs, inputs);
}

void write_outputs(const std::filesystem::path& path, const Graph& graph, const Inputs& inputs,
                   const Outputs& outputs) {
  std::map<std::string, std::vector<float>> values;
  std::map<std::string, TensorEntry> tensors;
  int64_t first = 0;
  for (const Port& port : graph.outputs) {
    const std::vector<int64_t> shape = whole_shape(graph, inputs, port);
    const std::vector<int64_t> places = places_of(graph, port, inputs);
    std::vector<float>& own = values[port.name] = std::vector<float>(count_of(shape));
    for (int64_t index = std::ssize(places);
         index-- > 0;)  // so that of the tokens that share a place, the first has it
      own[places[index]] = outputs[index / port.view.width][first + index % port.view.width];
    tensors[port.name] = {"F32", shape, std::as_bytes(std::span(own))};
    first += port.view.width;
  }
  write_safetensors(path, tensors);
}

}  // namespace megaloom
