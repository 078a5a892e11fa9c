#pragma once

#include "core/ir/graph.h"

namespace megaloom {

/// Writes a graph one operator at a time, checking shapes. Each operator's output is named after it.
class GraphBuilder {
 public:
  /// Prefixes the names of the nodes that follow.
  void enter(std::string scope) { scope_ = std::move(scope); }

  /// One integer per token.
  View indices(const std::string& name);
  View input(const std::string& name, const std::vector<int64_t>& shape, DType type = DType::kBf16);
  View matrix(const std::string& name, int64_t rows, int64_t columns, bool is_stored_transposed = false);
  /// A weight of any shape, as one row. Its random stand-in is uniform in mean +- spread.
  View vector(const std::string& name, const std::vector<int64_t>& shape, float mean, float spread,
              DType type = DType::kBf16);
  /// Leaves a weight out of the count of parameters. Returns the view.
  View buffer(View weight);
  // Uneven norms and real biases: with these, a dropped term shows in the logits.
  View gain(const std::string& name, int64_t width) { return vector(name, {width}, 1, 0.5); }
  View bias(const std::string& name, int64_t width) { return vector(name, {width}, 0, 0.5); }
  View constant(const std::string& name, std::vector<float> values);

  View embedding(const std::string& role, View ids, View table);
  View rms_norm(const std::string& role, View input, View gain, float epsilon, bool adds_one = false);
  View linear(const std::string& role, View input, View weight);
  View add(const std::string& role, View left, View right);
  View silu_gate(const std::string& role, View gate, View up);
  /// An expression of some rows of one width. After the first, an operand may also be a single value.
  View apply(const std::string& role, const Expression& expression, const std::vector<View>& operands);
  /// Of at most Formula::kMostOperands rows. Of one, it is a copy.
  View concatenate(const std::string& role, const std::vector<View>& parts);
  View elementwise(const std::string& role, const Formula& formula);
  View reduce(const std::string& role, const Formula& formula, Reduce::Kind kind, int64_t length, float epsilon = 0);
  View self_attention(const std::string& role, View query, View key, View value, int64_t head_dim, bool causal,
                      const Formula& score);
  View pool(const std::string& role, const Formula& formula, Pooling::Kind kind, int64_t index = 0);
  /// Gives it its output.
  View batched_matmul(const std::string& role, BatchedMatmul op);
  /// Has a result stored as float32, which only formulas can read.
  void widen(View view);
  View custom(const std::string& role, std::vector<View> operands, int64_t width, const CustomTile& code);
  /// Without `head_dim`, whole heads rotate.
  View rope(const std::string& role, View input, View positions, Rotation rotation, int64_t head_dim = 0);
  /// Declares the two caches too.
  View attention(const std::string& role, View query, View key, View value, View positions, View sequences,
                 int64_t head_dim, int64_t window, const AttentionOptions& options = {});
  /// Takes its inputs and its epsilon from `given`. Declares its state too, and its weights: `module`conv1d.weight,
  /// A_log, dt_bias and norm.weight.
  View delta_net(const std::string& role, DeltaNet given, const std::string& module, int64_t key_dim, int64_t taps);
  /// Declares its output and its cache.
  View latent_attention(const std::string& role, LatentAttention given);
  /// Declares the input that holds each token's settings too.
  View sample(const std::string& role, View scores);
  /// Declares a router of the graph too.
  View route(const std::string& role, View input, View weight, int64_t top_k, const RouteRule& rule);
  /// Declares the weights too: `module`N.gate_proj.weight, up_proj and down_proj for each expert N, and their biases.
  View experts(const std::string& role, View input, View routes, const std::string& module, int64_t width,
               const Expression& activation = Expression::gating(Expression::call("silu")), bool has_biases = false);

  /// Says how ranks divide a weight, a port's columns, or the weights of some experts. Returns the view.
  View split(View view, Split how = Split::kColumns);

  /// Hands a tensor to the caller. Its shape is its width, unless one is given.
  void output(View view, const std::string& name, DType type, std::optional<std::vector<int64_t>> shape = {});
  /// Whether the operator that makes a tensor could store it as float32.
  [[nodiscard]] bool can_widen(View view) const;
  [[nodiscard]] const Graph& graph() const { return graph_; }
  /// Leaves out the nodes that no output needs.
  Graph finish() &&;

 private:
  View weight(WeightPart part, std::vector<Extent> shape, DType type = DType::kBf16);
  View activation(const std::string& role, int64_t width);
  void require_heads(const std::string& role, View query, View key, View value, int64_t head_dim) const;
  View append(const std::string& role, const Operator& op);
  void require(bool holds, const std::string& role, const char* rule) const;

  Graph graph_;
  std::string scope_;
};

}  // namespace megaloom
