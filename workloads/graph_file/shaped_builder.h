#pragma once

#include "core/ir/builder.h"
#include "workloads/graph_file/value.h"

namespace megaloom::graph_file {

/// Lowers operations on arrays, with NumPy's rules, to operators on rows. Its errors leave the place to the caller.
class ShapedBuilder {
 public:
  /// With `by_layer`, a name's role is all that follows its first number, and not only its last part.
  ShapedBuilder(std::vector<TokenAxis> token_axes, bool by_layer)
      : token_axes_(std::move(token_axes)), by_layer_(by_layer) {}

  /// Names the operators that follow. Nodes share knobs if their roles and their `signature`s are equal.
  void begin_node(const std::string& name, const std::string& signature);
  [[nodiscard]] const std::string& role() const { return role_; }
  GraphBuilder& rows() { return rows_; }
  [[nodiscard]] const std::vector<TokenAxis>& token_axes() const { return token_axes_; }
  /// "x [tokens, 64]"
  [[nodiscard]] std::string describe(const Value& value) const;
  /// Turns an axis of the whole shape, which may count from its end, into one of the value's own.
  [[nodiscard]] int own_axis(const Value& value, int64_t axis) const;

  Value weight(const std::string& name, const Shape& shape, DType type);
  /// For operators that need a whole bfloat16 row in order. Copies the value if it is not.
  View dense(const Value& value);
  /// The same, but a whole weight stays one.
  View dense_or_weight(const Value& value, float mean = 0, float spread = 0.5);
  /// If the value is a whole weight with two axes, or its transpose.
  std::optional<View> matrix(const Value& value);
  /// Checks the limits, and gives a new row its shape.
  Value result(View view, const Shape& shape, bool per_token = true);
  /// Has a new result stored as float32.
  Value widened(const Value& value);

  /// The value, broadcast to a shape.
  Formula::Operand operand(const Value& value, const Shape& shape);
  Formula formula(const Expression& expression, const std::vector<Value>& operands, const Shape& shape);

  Value apply(const Expression& expression, const std::vector<Value>& operands, const char* suffix = "");
  Value reduce(const Value& value, int axis, Reduce::Kind kind, float epsilon = 0, const char* suffix = "");
  Value matmul(const Value& left, const Value& right);
  Value concatenate(const std::vector<Value>& parts, int axis, bool is_wide);
  Value reshape(const Value& value, const Shape& shape);
  /// The shape that these have in common.
  [[nodiscard]] Shape broadcast_shape(const std::vector<Value>& values) const;
  /// Draws a weight's random stand-in from mean +- spread, unless an earlier use has decided.
  void prefer_random(const Value& value, float mean, float spread) { row_of(value, mean, spread); }

  Graph finish() &&;

 private:
  View row_of(const Value& value, float mean = 0, float spread = 0.5);
  Formula::Operand operand(const Value& value, const std::vector<Indexing::Axis>& axes);
  /// `shape` is that of all the products: [batch..., rows, columns, inner].
  Value batched_matmul(const Value& left, const Value& right, const Shape& shape);

  std::vector<TokenAxis> token_axes_;
  bool by_layer_;
  GraphBuilder rows_;
  std::string role_;
  std::map<std::string, std::string> signatures_;  ///< by role
  std::map<std::string, Shape> weight_shapes_;
  std::map<std::string, DType> weight_types_;
  std::map<std::string, View> vectors_;
  std::map<std::pair<std::string, bool>, View> matrices_;  ///< by whether they are stored transposed
  std::map<std::string, View> copies_;
  int64_t total_width_ = 0;
};

}  // namespace megaloom::graph_file
