#include "workloads/graph_file/shaped_builder.h"

#include <cmath>

#include "core/support/error.h"
#include "core/support/text.h"
#include "workloads/graph_file/limits.h"

namespace megaloom::graph_file {
namespace {

bool any_per_token(const std::vector<Value>& values) { return std::ranges::any_of(values, &Value::per_token); }

void require_width(const Shape& shape, int64_t most) {
  if (size_of(shape) > most) throw InputError("[{}] is more than {} values for each token", join(shape, ", "), most);
}

/// What follows the first number among a name's parts, which counts layers: "mlp.up" of "layers.3.mlp.up".
std::optional<std::string> within_layer(const std::string& name) {
  for (std::size_t start = 0, dot = 0; (dot = name.find('.', start)) != std::string::npos; start = dot + 1) {
    if (dot > start && name.find_first_not_of("0123456789", start) == dot) return name.substr(dot + 1);
  }
  return std::nullopt;
}

}  // namespace

void ShapedBuilder::begin_node(const std::string& name, const std::string& signature) {
  role_ = name.substr(name.rfind('.') + 1);
  if (by_layer_) role_ = within_layer(name).value_or(role_);
  if (signatures_.try_emplace(role_, signature).first->second != signature) role_ = name;
  rows_.enter(name.substr(0, name.size() - role_.size()));
}

std::string ShapedBuilder::describe(const Value& value) const {
  std::vector<std::string> axes;
  for (const TokenAxis& axis : value.per_token ? token_axes_ : std::vector<TokenAxis>()) axes.push_back(axis.text());
  for (const int64_t size : value.shape) axes.push_back(std::to_string(size));
  return fmt::format("{} [{}]", value.name, join(axes, ", "));
}

int ShapedBuilder::own_axis(const Value& value, int64_t axis) const {
  const int64_t leading = value.per_token ? std::ssize(token_axes_) : 0;
  const int64_t own = axis < 0 ? axis + value.rank() : axis - leading;
  if (own >= value.rank() || own < -leading) throw InputError("{} has no axis {}", describe(value), axis);
  if (own < 0)
    throw InputError("axis {} of {} counts tokens, which only attention and custom tiles can mix", axis,
                     describe(value));
  return static_cast<int>(own);
}

Value ShapedBuilder::weight(const std::string& name, const Shape& shape, DType type) {
  weight_shapes_[name] = shape;
  weight_types_[name] = type;
  return {.name = name, .shape = shape, .per_token = false, .weight = name};
}

View ShapedBuilder::row_of(const Value& value, float mean, float spread) {
  if (value.view) {
    if (const Tensor& tensor = rows_.graph()[value.view];
        tensor.kind == TensorKind::kOutput && tensor.type != DType::kBf16)
      throw InputError("nothing but the sample may read {}", value.name);
    return value.view;
  }
  const Shape& shape = weight_shapes_.at(value.weight);
  if (size_of(shape) > kLargestVector)
    throw InputError("{} has more than {} values, so it can only be the matrix of a matmul or a gather", value.weight,
                     kLargestVector);
  View& view = vectors_[value.weight];
  if (!view) view = rows_.vector(value.weight, shape, mean, spread, weight_types_.at(value.weight));
  return view;
}

View ShapedBuilder::dense(const Value& value) {
  // A row's padding is zeros, so a part of it must be whole vectors or its end.
  const bool ends_well = value.size() % kRowAlignment == 0 || value.offset + value.size() == value.view.width;
  if (value.view && rows_.graph()[row_of(value)].type == DType::kBf16 && value.is_contiguous() &&
      value.offset % kRowAlignment == 0 && ends_well)
    return {value.view.tensor, value.view.offset + value.offset, value.size()};
  View& copy = copies_[value.name];
  if (!copy) copy = apply({}, {value}, "_copy").view;
  return copy;
}

View ShapedBuilder::dense_or_weight(const Value& value, float mean, float spread) {
  const bool is_whole = !value.view && weight_types_.at(value.weight) == DType::kBf16 && value.is_contiguous() &&
                        value.size() == size_of(weight_shapes_.at(value.weight));
  return is_whole ? row_of(value, mean, spread) : dense(value);
}

std::optional<View> ShapedBuilder::matrix(const Value& value) {
  if (value.view || value.per_token || value.rank() != 2) return std::nullopt;
  for (const bool transposed : {false, true}) {
    const Value stored = transposed ? value.transposed(0, 1) : value;
    if (stored.shape != weight_shapes_.at(value.weight) || !stored.is_contiguous()) continue;
    View& view = matrices_[{value.weight, transposed}];
    if (!view) view = rows_.matrix(value.weight, value.shape[0], value.shape[1], transposed);
    return view;
  }
  return std::nullopt;
}

Value ShapedBuilder::result(View view, const Shape& shape, bool per_token) {
  require_width(shape, kWidestRow);
  total_width_ += round_up(view.width, 64);
  if (total_width_ > kWidestRows) throw InputError("the nodes make more than {} values for each token", kWidestRows);
  return {.name = role_, .view = view, .shape = shape, .per_token = per_token};
}

Value ShapedBuilder::widened(const Value& value) {
  rows_.widen(value.view);
  return value;
}

Shape ShapedBuilder::broadcast_shape(const std::vector<Value>& values) const {
  const auto mismatch = [&] {
    return InputError("the shapes do not broadcast: {}",
                      join(values, " and ", [&](const Value& one) { return describe(one); }));
  };
  // The axes that count tokens must meet only each other, and axes of size 1.
  const auto leader = std::ranges::find_if(values, &Value::per_token);
  Shape shape(leader != values.end() ? leader->rank() : std::ranges::max(values, {}, &Value::rank).rank(), 1);
  for (const Value& value : values) {
    if (value.per_token && value.shape.size() != shape.size()) throw mismatch();
    for (std::size_t back = 1; back <= value.shape.size(); ++back) {
      const int64_t size = value.shape[value.shape.size() - back];
      if (size == 1) continue;
      if (back > shape.size() || (shape[shape.size() - back] != 1 && shape[shape.size() - back] != size))
        throw mismatch();
      shape[shape.size() - back] = size;
    }
  }
  return shape;
}

Formula::Operand ShapedBuilder::operand(const Value& value, const std::vector<Indexing::Axis>& axes) {
  const View view = row_of(value);
  return {.view = view,
          .indexing = Indexing::of(axes, value.offset, view.width),
          .type = rows_.graph()[view].type,
          .per_position = value.per_position,
          .positions = value.per_position != 0 ? token_axes_.back().size : 0};
}

Formula::Operand ShapedBuilder::operand(const Value& value, const Shape& shape) {
  return operand(value, value.broadcast(shape).axes());
}

Formula ShapedBuilder::formula(const Expression& expression, const std::vector<Value>& operands, const Shape& shape) {
  require_width(shape, kLargestProduct);
  std::vector<Formula::Operand> all(operands.size());
  std::ranges::transform(operands, all.begin(), [&](const Value& value) { return operand(value, shape); });
  return Formula::of(expression, all, size_of(shape));
}

Value ShapedBuilder::apply(const Expression& expression, const std::vector<Value>& operands, const char* suffix) {
  const Shape shape = broadcast_shape(operands);
  return result(rows_.elementwise(role_ + suffix, formula(expression, operands, shape)), shape,
                any_per_token(operands));
}

Value ShapedBuilder::reduce(const Value& value, int axis, Reduce::Kind kind, float epsilon, const char* suffix) {
  const int last = value.rank() - 1;
  const Value turned = value.transposed(axis, last);
  const View view =
      rows_.reduce(role_ + suffix, formula({}, {turned}, turned.shape), kind, turned.shape[last], epsilon);
  Shape shape = turned.shape;
  if (!Reduce::normalizes(kind)) shape[last] = 1;
  return result(view, shape, value.per_token).transposed(axis, last);
}

Value ShapedBuilder::matmul(const Value& left, const Value& right) {
  const auto refuse = [&](const char* why) {
    return InputError("cannot multiply {} by {}: {}", describe(left), describe(right), why);
  };
  if (left.rank() < 1 || right.rank() < (right.per_token ? 2 : 1) ||
      (left.rank() < 2 && right.rank() > (right.per_token ? 1 : 2)))
    throw refuse("each token's own axes must hold the matrices; only attention and custom tiles mix tokens");
  const int64_t inner = left.shape.back();
  if (inner != right.shape[std::max(right.rank() - 2, 0)]) throw refuse("their inner sizes differ");

  Shape shape = left.shape;
  shape.back() = right.shape.back();
  if (const auto weight = right.rank() == 2 && left.size() == inner ? matrix(right.transposed(0, 1)) : std::nullopt)
    return result(rows_.linear(role_, dense(left), *weight), shape, left.per_token);

  // Every product of a row's element and a column's, as [..., rows, columns, inner].
  prefer_random(right, 0, std::sqrt(3 / static_cast<float>(inner)));
  std::vector<Value> factors = {left, right};
  if (right.rank() > 1) {
    factors = {left.unsqueezed(left.rank() - 1),
               right.transposed(right.rank() - 2, right.rank() - 1).unsqueezed(right.rank() - 2)};
  }
  try {
    shape = broadcast_shape(factors);
  } catch (const InputError&) {
    throw refuse("their batches do not broadcast");
  }
  if (left.rank() > 1 && right.rank() > 1 && BatchedMatmul::suits(shape.end()[-3], shape.end()[-2], inner))
    return batched_matmul(left, right.transposed(right.rank() - 2, right.rank() - 1), shape);
  const View view = rows_.reduce(role_, formula(Expression::call("mul"), factors, shape), Reduce::Kind::kSum, inner);
  shape.pop_back();
  if (left.rank() == 1 && !left.per_token && right.rank() > 1) shape.erase(shape.begin());
  return result(view, shape, any_per_token(factors));
}

Value ShapedBuilder::batched_matmul(const Value& left, const Value& right, const Shape& shape) {
  require_width(shape, kLargestProduct);
  const int64_t inner = round_up(shape.back(), kRowAlignment);
  const auto rows_of = [&](const Value& value, int64_t rows) {
    Shape own(shape.begin(), shape.end() - 3);
    own.insert(own.end(), {rows, shape.back()});
    std::vector<Indexing::Axis> axes = value.broadcast(own).axes();
    own.back() = axes.back().size = inner;
    return Formula{{}, {operand(value, axes)}, size_of(own)};
  };
  const int64_t rows = shape.end()[-3];
  const int64_t columns = shape.end()[-2];
  const BatchedMatmul op = {{}, rows_of(left, rows), rows_of(right, columns), rows, columns, inner};
  Shape padded(shape.begin(), shape.end() - 3);
  padded.insert(padded.end(), {op.padded_rows(), op.padded_columns()});
  const auto last = static_cast<int>(padded.size()) - 1;
  return result(rows_.batched_matmul(role_, op), padded, left.per_token || right.per_token)
      .sliced(last - 1, 0, rows, 1)
      .sliced(last, 0, columns, 1);
}

// The sum of the parts, each padded with zeros.
Value ShapedBuilder::concatenate(const std::vector<Value>& parts, int axis, bool is_wide) {
  Shape shape = parts.front().shape;
  shape[axis] = 0;
  for (const Value& part : parts) {
    Shape others = part.shape;
    if (axis < part.rank()) others[axis] = shape[axis];
    if (others != shape)
      throw InputError("{} and {} may differ only along the axis", describe(parts.front()), describe(part));
    shape[axis] += part.shape[axis];
  }
  require_width(shape, kWidestRow);
  Value whole;
  std::vector<Formula::Operand> operands;
  int64_t first = 0;
  for (const Value& part : parts) {
    std::vector<Indexing::Axis> axes = part.axes();
    axes[axis] = {shape[axis], part.strides[axis], first, part.shape[axis]};
    first += part.shape[axis];
    operands.push_back(operand(part, axes));
    if (operands.size() < Formula::kMostFusedOperands && &part != &parts.back()) continue;
    Expression sum;
    for (int index = 1; index < std::ssize(operands); ++index)
      sum = Expression::call("add", {sum, Expression::variable(index)});
    whole = result(rows_.elementwise(role_, Formula::of(sum, operands, size_of(shape))), shape, any_per_token(parts));
    if (is_wide) widened(whole);
    operands = {operand(whole, shape)};
  }
  return whole;
}

Value ShapedBuilder::reshape(const Value& value, const Shape& shape) {
  if (size_of(shape) != value.size()) throw InputError("{} cannot become [{}]", describe(value), join(shape, ", "));
  if (std::optional<Value> reshaped = value.reshaped(shape)) return *reshaped;
  return result(apply({}, {value}).view, shape, value.per_token);
}

Graph ShapedBuilder::finish() && {
  Graph graph = std::move(rows_).finish();
  graph.token_axes = token_axes_;
  return graph;
}

}  // namespace megaloom::graph_file
