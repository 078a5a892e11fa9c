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
  View input(const std::string& name, int64_t width);
  View matrix(const std::string& name, int64_t rows, int64_t columns);
  View gain(const std::string& name, int64_t width);
  View bias(const std::string& name, int64_t width);
  View constant(const std::string& name, std::vector<float> values);

  View embedding(const std::string& role, View ids, View table);
  View rms_norm(const std::string& role, View input, View gain, float epsilon);
  View linear(const std::string& role, View input, View weight);
  View add(const std::string& role, View left, View right);
  View silu_gate(const std::string& role, View gate, View up);
  View rope(const std::string& role, View input, View positions, Rotation rotation);
  /// Declares the two caches too.
  View attention(const std::string& role, View query, View key, View value, View positions, View sequences,
                 int64_t head_dim, int64_t window);
  /// Declares the input that holds each token's settings too.
  View sample(const std::string& role, View scores);
  /// Declares a router of the graph too.
  View route(const std::string& role, View input, View weight, int64_t top_k, bool normalizes);
  /// Declares the weights too: `module`N.gate_proj.weight, up_proj and down_proj for each expert N.
  View experts(const std::string& role, View input, View routes, const std::string& module, int64_t width);

  /// Hands a tensor to the caller. Only a product can be float32.
  void output(View view, const std::string& name, DType type);
  Graph finish() && { return std::move(graph_); }

 private:
  View weight(WeightPart part, std::vector<Extent> shape);
  View activation(const std::string& role, int64_t width);
  View elementwise(const std::string& role, View left, View right, Elementwise::Function function);
  View append(const std::string& role, const Operator& op);
  void require(bool holds, const std::string& role, const char* rule) const;

  Graph graph_;
  std::string scope_;
};

}  // namespace megaloom
