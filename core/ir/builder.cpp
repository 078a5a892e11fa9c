#include "core/ir/builder.h"

#include <cmath>
#include <numeric>
#include <ranges>

#include "core/support/error.h"

namespace megaloom {
namespace {

WeightPart matrix_part(const std::string& name, int64_t rows, int64_t columns, int64_t first_row = 0,
                       bool interleaved = false) {
  WeightPart part = {name,           rows, first_row, interleaved, 0, std::sqrt(3 / static_cast<float>(columns)),
                     {rows, columns}};
  part.is_gaussian = true;
  return part;
}

int64_t element_count(const std::vector<int64_t>& shape) {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

/// A vector with a value for each row of a stack of matrices.
Tensor biases_of(const Tensor& stack) {
  Tensor biases = {stack.name + "_bias", TensorKind::kWeight, DType::kBf16, {stack.shape[0]}};
  for (const WeightPart& part : stack.parts) {
    const std::string name = part.name.substr(0, part.name.rfind('.')) + ".bias";
    biases.parts.push_back({name, part.rows, part.first_row, part.interleaved, 0, 0.5, {part.rows}});
  }
  return biases;
}

}  // namespace

View GraphBuilder::indices(const std::string& name) {
  const View view = graph_.add({name, TensorKind::kInput, DType::kI32, {Extent(kTokens)}});
  return graph_.inputs.emplace_back(Port{name, view, DType::kI32, {}, kIntegerLimit}).view;
}

View GraphBuilder::input(const std::string& name, const std::vector<int64_t>& shape, DType type) {
  if (type == DType::kI32 && shape.empty()) return indices(name);
  const View view = graph_.add({name, TensorKind::kInput, type, {Extent(kTokens), element_count(shape)}});
  return graph_.inputs.emplace_back(Port{name, view, type, shape, type == DType::kI32 ? kIntegerLimit : 0}).view;
}

View GraphBuilder::matrix(const std::string& name, int64_t rows, int64_t columns, bool is_stored_transposed) {
  WeightPart part = matrix_part(name, rows, columns);
  part.transposed = is_stored_transposed;
  if (is_stored_transposed) part.shape = {columns, rows};
  return weight(part, {rows, columns});
}

View GraphBuilder::vector(const std::string& name, const std::vector<int64_t>& shape, float mean, float spread,
                          DType type) {
  return weight({.name = name, .rows = element_count(shape), .mean = mean, .spread = spread, .shape = shape},
                {element_count(shape)}, type);
}

View GraphBuilder::buffer(View weight) {
  graph_.tensors[weight.tensor].parts.front().is_buffer = true;
  return weight;
}

View GraphBuilder::constant(const std::string& name, std::vector<float> values) {
  const int64_t size = std::ssize(values);
  return graph_.add({name, TensorKind::kConstant, DType::kF32, {size}, {}, std::move(values)});
}

View GraphBuilder::embedding(const std::string& role, View ids, View table) {
  for (Port& port : graph_.inputs) {
    if (port.view == ids) port.limit = std::min(port.limit, graph_[table].shape[0].size);
  }
  require(ids.width == 1 || table.width <= Embedding::kWidestOfSeveral, role,
          "with several ids for each token, a row may have at most 4096 values");
  const int64_t width = ids.width == 1 ? table.width : ids.width * round_up(table.width, kRowAlignment);
  return append(role, Embedding{activation(role, width), ids, table});
}

View GraphBuilder::rms_norm(const std::string& role, View input, View gain, float epsilon, bool adds_one) {
  require(gain.width == input.width || (input.width % gain.width == 0 && gain.width % kRowAlignment == 0), role,
          "the norm's weight must span the row, or equal groups of it that are a multiple of 8 wide");
  return append(role, RmsNorm{activation(role, input.width), input, {gain, epsilon, adds_one}});
}

View GraphBuilder::linear(const std::string& role, View input, View weight) {
  require(graph_[weight].shape.size() == 2 && weight.width == input.width, role,
          "the weight must be a matrix as wide as the input");
  return append(role, Linear{activation(role, graph_[weight].shape[0].size), input, weight});
}

View GraphBuilder::add(const std::string& role, View left, View right) {
  return apply(role, Expression::call("add"), {left, right});
}

View GraphBuilder::silu_gate(const std::string& role, View gate, View up) {
  return apply(role, Expression::gating(Expression::call("silu")), {gate, up});
}

View GraphBuilder::apply(const std::string& role, const Expression& expression, const std::vector<View>& operands) {
  const int64_t width = operands.front().width;
  std::vector<Formula::Operand> all;
  for (const View& view : operands) {
    require(view.width == width || view.width == 1, role, "the operands must have the same width");
    all.push_back({view, view.width == width ? Indexing() : Indexing::of({{width, 0}}, 0, 1)});
  }
  return elementwise(role, Formula::of(expression, all, width));
}

View GraphBuilder::concatenate(const std::string& role, const std::vector<View>& parts) {
  int64_t width = 0;
  for (const View& part : parts) width += part.width;
  std::vector<Formula::Operand> operands;
  Expression sum;
  for (int64_t first = 0; const View& part : parts) {
    if (first > 0) sum = Expression::call("add", {sum, Expression::variable(static_cast<int>(operands.size()))});
    operands.push_back({part, Indexing::of({{width, 1, first, part.width}}, 0, part.width)});
    first += part.width;
  }
  return elementwise(role, Formula::of(sum, operands, width));
}

View GraphBuilder::elementwise(const std::string& role, const Formula& formula) {
  return append(role, Elementwise{activation(role, formula.width), formula});
}

View GraphBuilder::reduce(const std::string& role, const Formula& formula, Reduce::Kind kind, int64_t length,
                          float epsilon) {
  const int64_t width = Reduce::normalizes(kind) ? formula.width : formula.width / length;
  return append(role, Reduce{activation(role, width), formula, kind, length, epsilon});
}

View GraphBuilder::self_attention(const std::string& role, View query, View key, View value, int64_t head_dim,
                                  bool causal, const Formula& score) {
  require(head_dim % kRowAlignment == 0 && head_dim <= Attention::kMaxHeadDim, role,
          "the head size must be a multiple of 8, up to 256");
  require_heads(role, query, key, value, head_dim);
  return append(role, SelfAttention{activation(role, query.width), Formula::of(query), Formula::of(key),
                                    Formula::of(value), head_dim, causal, score});
}

View GraphBuilder::pool(const std::string& role, const Formula& formula, Pooling::Kind kind, int64_t index) {
  return append(role, Pooling{activation(role, formula.width), formula, kind, index});
}

View GraphBuilder::batched_matmul(const std::string& role, BatchedMatmul op) {
  op.output = activation(role, op.batch() * op.padded_rows() * op.padded_columns());
  return append(role, op);
}

void GraphBuilder::widen(View view) {
  require(can_widen(view), graph_[view].name, "this operator cannot store float32");
  graph_.tensors[view.tensor].type = DType::kF32;
}

View GraphBuilder::custom(const std::string& role, std::vector<View> operands, int64_t width, const CustomTile& code) {
  return append(role, Custom{activation(role, width), std::move(operands), std::make_shared<CustomTile>(code)});
}

View GraphBuilder::rope(const std::string& role, View input, View positions, Rotation rotation, int64_t head_dim) {
  const int64_t rotated = 2 * rotation.frequencies.width;
  if (head_dim == 0) head_dim = rotated;
  require(head_dim % kRowAlignment == 0 && input.width % head_dim == 0, role,
          "the input must be whole heads, of a size that is a multiple of 8");
  require(rotated % kRowAlignment == 0 && rotated <= head_dim, role,
          "the frequencies must be a multiple of 4, and at most half a head");
  return append(role, Rope{activation(role, input.width), input, positions, rotation, head_dim});
}

View GraphBuilder::attention(const std::string& role, View query, View key, View value, View positions, View sequences,
                             int64_t head_dim, int64_t window, const AttentionOptions& options) {
  require(Attention::takes_heads_of(head_dim), role, "the head size must be a multiple of 8 up to 256, or 512");
  require_heads(role, query, key, value, head_dim);
  require(query.width / key.width <= Attention::kMaxGroup, role, "there must be 1 to 16 query heads per KV head");
  const auto cache = [&](const char* suffix) {
    return graph_.add({scope_ + role + suffix,
                       TensorKind::kCache,
                       DType::kBf16,
                       {Extent(kSequences), key.width / head_dim, Extent(kContext), head_dim}});
  };
  return append(role, Attention{activation(role, query.width), query, key, value, positions, sequences, cache(".keys"),
                                cache(".values"), window, options});
}

View GraphBuilder::delta_net(const std::string& role, DeltaNet given, const std::string& module, int64_t key_dim,
                             int64_t taps) {
  const int64_t heads = given.heads();
  const int64_t value_dim = given.value.width / heads;
  require(given.decay.width == heads && given.value.width % heads == 0 && given.gate.width == given.value.width, role,
          "each head needs a value, a gate of that size, a rate and a decay");
  for (const int64_t dim : {key_dim, value_dim})
    require(dim % kFragment == 0 && dim <= DeltaNet::kMaxHeadDim, role,
            "head sizes must be multiples of 16, up to 128");
  require(
      given.query.width == given.key.width && given.key.width % key_dim == 0 && heads * key_dim % given.key.width == 0,
      role, "queries and keys must be the same whole heads, whose count divides that of the values");
  require(taps >= 2 && taps <= DeltaNet::kMaxTaps, role, "the convolution must have 2 to 4 taps");

  const auto part = [&](const char* name, const std::vector<int64_t>& shape, float mean, float spread,
                        int64_t first = 0) {
    return WeightPart{module + name, element_count(shape), first, false, mean, spread, shape};
  };
  const auto stack = [&](const char* name, DType type, std::vector<WeightPart> parts) {
    const int64_t size = parts.back().first_row + parts.back().rows;
    return graph_.add({module + name, TensorKind::kWeight, type, {size}, std::move(parts)});
  };
  given.filter =
      stack("filter", DType::kBf16, {part("conv1d.weight", {2 * given.key.width + given.value.width, 1, taps}, 0, 1)});
  given.decay_weights =
      stack("decay", DType::kF32, {part("A_log", {heads}, -1, 1.5), part("dt_bias", {heads}, -1, 1, heads)});
  given.norm.gain = stack("gain", DType::kBf16, {part("norm.weight", {value_dim}, 1, 0.5)});
  const auto state = [&](const char* suffix, DType type, int64_t rows, int64_t width) {
    return graph_.add({scope_ + role + suffix, TensorKind::kCache, type, {Extent(kSequences), heads, rows, width}});
  };
  given.state = state(".state", DType::kF32, value_dim, key_dim);
  given.history = state(".history", DType::kBf16, taps - 1, 2 * key_dim + value_dim);
  given.output = activation(role, given.value.width);
  return append(role, given);
}

View GraphBuilder::latent_attention(const std::string& role, LatentAttention given) {
  const auto fits = [](int64_t size, int64_t unit, int64_t most) {
    return size > 0 && size % unit == 0 && size <= most;
  };
  require(fits(given.rank(), abi::kSlabColumns, LatentAttention::kMaxRank), role,
          "the latent must be a multiple of 128 wide, up to 512");
  require(fits(given.rotated(), 32, LatentAttention::kMaxRotated) &&
              given.rotated() == 2 * given.rotation.frequencies.width,
          role, "the rotated part must be a multiple of 32 wide, up to 128, with a frequency for each pair");
  for (const int64_t dim : {given.plain_dim, given.value_dim})
    require(fits(dim, kFragment, LatentAttention::kMaxHeadDim), role, "head sizes must be multiples of 16, up to 256");
  require(given.query.width % (given.plain_dim + given.rotated()) == 0, role, "the queries must be whole heads");
  const std::vector<Extent> shape = {given.heads() * (given.plain_dim + given.value_dim), given.rank()};
  require(graph_[given.weight].shape == shape, role, "the weight must make each head's key and value from a latent");
  given.cache = graph_.add({scope_ + role + ".latents",
                            TensorKind::kCache,
                            DType::kBf16,
                            {Extent(kSequences), 1, Extent(kContext), given.latent.width}});
  given.output = activation(role, given.heads() * given.value_dim);
  return append(role, given);
}

View GraphBuilder::sample(const std::string& role, View scores) {
  require(graph_[scores].type == DType::kF32, role, "the scores must be float32");
  for (Port& port : graph_.inputs) {
    if (port.name == kTokenIds) port.source = Port::Source::kToken;
    if (port.name == kPositions) port.source = Port::Source::kPosition;
    if (port.name == kSequenceIds) port.source = Port::Source::kSequence;
  }
  const View best = graph_.add({scope_ + role, TensorKind::kActivation, DType::kI32, {Extent(kTokens)}});
  return append(role,
                Sample{best, scores, graph_.add({kSampling, TensorKind::kInput, DType::kI32, {Extent(kTokens), 8}})});
}

View GraphBuilder::route(const std::string& role, View input, View weight, int64_t top_k, const RouteRule& rule) {
  const int64_t experts = graph_[weight].shape[0].size;
  require(graph_[weight].shape.size() == 2 && weight.width == input.width, role,
          "the weight must be a matrix as wide as the input");
  require(experts <= Route::kMaxExperts && top_k >= 1 && top_k <= std::min(experts, Route::kMaxTopK), role,
          "it must choose 1 to 32 of at most 512 experts");
  const int64_t group = experts / rule.groups;
  require(rule.groups == 1 || (rule.groups <= RouteRule::kMaxGroups && experts % rule.groups == 0 && group >= 2), role,
          "the experts must make at most 32 equal groups, of 2 or more");
  require(rule.kept_groups <= rule.groups && rule.kept_groups * group >= top_k, role,
          "it must keep at most all groups, and enough to hold the experts that it chooses");
  require(rule.is_sigmoid || !rule.preference, role, "only a sigmoid can have a preference");
  const View chosen = graph_.add({scope_ + role, TensorKind::kOutput, DType::kI32, {Extent(kTokens), 2, top_k}});
  const View pinned =
      graph_.add({scope_ + role + ".pinned", TensorKind::kInput, DType::kI32, {Extent(kTokens), top_k}});
  graph_.routers.push_back({chosen, pinned, experts, top_k});
  return append(role, Route{chosen, input, weight, pinned, rule});
}

View GraphBuilder::experts(const std::string& role, View input, View routes, const std::string& module, int64_t width,
                           const Expression& activation, bool has_biases) {
  const auto router = std::ranges::find(graph_.routers, routes, &Router::chosen);
  require(router != graph_.routers.end(), role, "the routes must come from a router");
  const int64_t down_rows = round_up(input.width, kFragment);
  Tensor gate_up = {module + "gate_up", TensorKind::kWeight, DType::kBf16, {0, input.width}};
  Tensor down = {module + "down", TensorKind::kWeight, DType::kBf16, {router->experts * down_rows, width}};
  for (int64_t expert = 0; expert < router->experts; ++expert) {
    const std::string prefix = module + std::to_string(expert);
    for (const char* half : {".gate_proj.weight", ".up_proj.weight"})
      gate_up.parts.push_back(matrix_part(prefix + half, width, input.width, 0, true));
    down.parts.push_back(matrix_part(prefix + ".down_proj.weight", input.width, width, expert * down_rows));
  }
  Experts::lay_out(gate_up, width);
  return append(role, Experts{this->activation(role, input.width), input, routes, graph_.add(gate_up), graph_.add(down),
                              router->experts, activation, has_biases ? graph_.add(biases_of(gate_up)) : View(),
                              has_biases ? graph_.add(biases_of(down)) : View()});
}

View GraphBuilder::split(View view, Split how) {
  for (WeightPart& part : graph_.tensors[view.tensor].parts) part.split = how;
  for (std::vector<Port>* ports : {&graph_.inputs, &graph_.outputs}) {
    for (Port& port : *ports) port.is_split |= port.view == view;
  }
  if (const auto* experts = graph_.nodes.empty() ? nullptr : std::get_if<Experts>(&graph_.nodes.back().op);
      experts != nullptr && experts->output == view) {
    split(experts->gate_up, Split::kRows);
    split(experts->down, Split::kColumns);
    if (experts->gate_up_bias) split(experts->gate_up_bias, Split::kRows);
  }
  return view;
}

void GraphBuilder::output(View view, const std::string& name, DType type, std::optional<std::vector<int64_t>> shape) {
  Tensor& tensor = graph_.tensors[view.tensor];
  const auto producer = std::ranges::find(graph_.nodes, view, &Node::output);
  require(producer != graph_.nodes.end(), name, "an output must be the result of an operator");
  require(type == tensor.type || (type == DType::kF32 && can_widen(view)), name,
          "this operator cannot store that type");
  tensor.name = name;
  tensor.kind = TensorKind::kOutput;
  tensor.type = type;
  graph_.outputs.push_back(
      {name, view, type,
       std::move(shape).value_or(type == DType::kI32 ? std::vector<int64_t>() : std::vector{view.width})});
}

bool GraphBuilder::can_widen(View view) const {
  const auto producer = std::ranges::find(graph_.nodes, view, &Node::output);
  return producer != graph_.nodes.end() &&
         (std::holds_alternative<Linear>(producer->op) || std::holds_alternative<Elementwise>(producer->op) ||
          std::holds_alternative<Reduce>(producer->op) || std::holds_alternative<Pooling>(producer->op));
}

Graph GraphBuilder::finish() && {
  std::vector<bool> needed(graph_.tensors.size());
  const auto is_dead = [&](const Node& node) {
    return !needed[node.output().tensor] && graph_[node.output()].kind != TensorKind::kOutput;
  };
  for (const Node& node : std::views::reverse(graph_.nodes)) {
    for (const View& input : node.inputs()) {
      if (!is_dead(node)) {
        needed[input.tensor] = true;
      } else if (graph_[input].kind == TensorKind::kCache) {
        graph_.tensors[input.tensor].kind = TensorKind::kActivation;  // which gets no memory unless it is used
      }
    }
  }
  std::erase_if(graph_.nodes, is_dead);
  return std::move(graph_);
}

View GraphBuilder::weight(WeightPart part, std::vector<Extent> shape, DType type) {
  std::string name = part.name;
  return graph_.add({std::move(name), TensorKind::kWeight, type, std::move(shape), {std::move(part)}});
}

View GraphBuilder::activation(const std::string& role, int64_t width) {
  return graph_.add({scope_ + role, TensorKind::kActivation, DType::kBf16, {Extent(kTokens), width}});
}

void GraphBuilder::require_heads(const std::string& role, View query, View key, View value, int64_t head_dim) const {
  require(key.width == value.width && key.width % head_dim == 0, role, "keys and values must be the same whole heads");
  require(query.width % key.width == 0, role, "there must be a whole number of query heads per KV head");
}

View GraphBuilder::append(const std::string& role, const Operator& op) {
  return graph_.nodes.emplace_back(Node{scope_, role, op}).output();
}

void GraphBuilder::require(bool holds, const std::string& role, const char* rule) const {
  if (!holds) throw InputError("{}{}: {}", scope_, role, rule);
}

}  // namespace megaloom
