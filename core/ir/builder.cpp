#include "core/ir/builder.h"

#include <cmath>

#include "core/support/error.h"

namespace megaloom {

View GraphBuilder::indices(const std::string& name) {
  return graph_.add({name, TensorKind::kInput, DType::kI32, {Extent(kTokens)}});
}

// Unit-gain matrices, uneven norms and real biases: with these, a dropped term shows in the logits.
View GraphBuilder::matrix(const std::string& name, int64_t rows, int64_t columns) {
  return weight({.name = name, .rows = rows, .spread = std::sqrt(3 / static_cast<float>(columns))}, {rows, columns});
}
View GraphBuilder::gain(const std::string& name, int64_t width) {
  return weight({.name = name, .rows = width, .mean = 1, .spread = 0.5}, {width});
}
View GraphBuilder::bias(const std::string& name, int64_t width) {
  return weight({.name = name, .rows = width, .spread = 0.5}, {width});
}

View GraphBuilder::constant(const std::string& name, std::vector<float> values) {
  const int64_t size = std::ssize(values);
  return graph_.add({name, TensorKind::kConstant, DType::kF32, {size}, {}, std::move(values)});
}

View GraphBuilder::embedding(const std::string& role, View ids, View table) {
  return append(role, Embedding{activation(role, table.width), ids, table});
}

View GraphBuilder::rms_norm(const std::string& role, View input, View gain, float epsilon) {
  require(gain.width == input.width || (input.width % gain.width == 0 && gain.width % kRowAlignment == 0), role,
          "the gain must span the row, or equal groups of it that are a multiple of 8 wide");
  return append(role, RmsNorm{activation(role, input.width), input, {gain, epsilon}});
}

View GraphBuilder::linear(const std::string& role, View input, View weight) {
  require(graph_[weight].shape.size() == 2 && weight.width == input.width, role,
          "the weight must be a matrix as wide as the input");
  return append(role, Linear{activation(role, graph_[weight].shape[0].size), input, weight});
}

View GraphBuilder::add(const std::string& role, View left, View right) {
  return elementwise(role, left, right, Elementwise::Function::kAdd);
}

View GraphBuilder::silu_gate(const std::string& role, View gate, View up) {
  return elementwise(role, gate, up, Elementwise::Function::kSiluGate);
}

View GraphBuilder::rope(const std::string& role, View input, View positions, Rotation rotation) {
  const int64_t head_dim = 2 * rotation.frequencies.width;
  require(head_dim % kRowAlignment == 0 && input.width % head_dim == 0, role,
          "the input must be whole heads, of a size that is a multiple of 8");
  return append(role, Rope{activation(role, input.width), input, positions, rotation});
}

View GraphBuilder::attention(const std::string& role, View query, View key, View value, View positions, View sequences,
                             int64_t head_dim, int64_t window) {
  require(head_dim % kRowAlignment == 0 && head_dim <= Attention::kMaxHeadDim, role,
          "the head size must be a multiple of 8, up to 256");
  require(key.width == value.width && key.width % head_dim == 0, role, "keys and values must be the same whole heads");
  require(query.width % key.width == 0 && query.width / key.width <= Attention::kMaxGroup, role,
          "there must be 1 to 16 query heads per KV head");
  const auto cache = [&](const char* suffix) {
    return graph_.add({scope_ + role + suffix,
                       TensorKind::kCache,
                       DType::kBf16,
                       {Extent(kSequences), key.width / head_dim, Extent(kContext), head_dim}});
  };
  return append(role, Attention{activation(role, query.width), query, key, value, positions, sequences, cache(".keys"),
                                cache(".values"), window});
}

View GraphBuilder::sample(const std::string& role, View scores) {
  require(graph_[scores].type == DType::kF32, role, "the scores must be float32");
  const View best = graph_.add({scope_ + role, TensorKind::kActivation, DType::kI32, {Extent(kTokens)}});
  return append(role,
                Sample{best, scores, graph_.add({kSampling, TensorKind::kInput, DType::kI32, {Extent(kTokens), 8}})});
}

void GraphBuilder::output(View view, const std::string& name, DType type) {
  Tensor& tensor = graph_.tensors[view.tensor];
  const auto producer = std::ranges::find(graph_.nodes, view, &Node::output);
  require(producer != graph_.nodes.end(), name, "an output must be the result of an operator");
  require(type == tensor.type || (type == DType::kF32 && std::holds_alternative<Linear>(producer->op)), name,
          "only a product can change its type, and only to float32");
  tensor.name = name;
  tensor.kind = TensorKind::kOutput;
  tensor.type = type;
}

View GraphBuilder::weight(WeightPart part, std::vector<Extent> shape) {
  std::string name = part.name;
  return graph_.add({std::move(name), TensorKind::kWeight, DType::kBf16, std::move(shape), {std::move(part)}});
}

View GraphBuilder::activation(const std::string& role, int64_t width) {
  return graph_.add({scope_ + role, TensorKind::kActivation, DType::kBf16, {Extent(kTokens), width}});
}

View GraphBuilder::elementwise(const std::string& role, View left, View right, Elementwise::Function function) {
  require(left.width == right.width, role, "both operands must have the same width");
  return append(role, Elementwise{activation(role, left.width), left, right, function});
}

View GraphBuilder::append(const std::string& role, const Operator& op) {
  return graph_.nodes.emplace_back(Node{scope_, role, op}).output();
}

void GraphBuilder::require(bool holds, const std::string& role, const char* rule) const {
  if (!holds) throw InputError("{}{}: {}", scope_, role, rule);
}

}  // namespace megaloom
