#pragma once

#include <string>
#include <vector>

#include "core/ops/operators.h"

namespace megaloom {

struct Node {
  std::string scope;  ///< "layers.3." or nothing
  std::string role;   ///< "down". Nodes of one role share their knobs.
  Operator op;

  [[nodiscard]] std::string name() const { return scope + role; }
  [[nodiscard]] View output() const;
  /// The operands in use.
  [[nodiscard]] std::vector<View> inputs() const;
  std::vector<View*> mutable_inputs();
};

/// One step of a tensor program. Nodes are in dependency order, and each writes one whole tensor.
struct Graph {
  std::vector<Tensor> tensors;
  std::vector<Node> nodes;
  std::vector<Router> routers;

  /// Returns a view of the whole new tensor.
  View add(Tensor tensor);
  [[nodiscard]] View whole(TensorId tensor) const { return {tensor, 0, tensors[tensor].width()}; }
  [[nodiscard]] View find(const std::string& name) const;
  [[nodiscard]] const Tensor& operator[](const View& view) const { return tensors[view.tensor]; }
  /// Whether some node reads or writes each tensor. Fusion leaves the others behind.
  [[nodiscard]] std::vector<bool> used_tensors() const;
  /// Whether it takes token ids and keeps a cache; any other graph maps kInputs to kOutputs.
  [[nodiscard]] bool is_decoder() const;
  /// Values that come from a checkpoint.
  [[nodiscard]] int64_t parameters() const;
};

// The tensors through which a decoder is driven.
inline constexpr const char* kTokenIds = "token_ids";
inline constexpr const char* kPositions = "positions";
inline constexpr const char* kSequenceIds = "sequence_ids";
inline constexpr const char* kSampling = "sampling";
inline constexpr const char* kLogits = "logits";
inline constexpr const char* kNextTokens = "next_tokens";
// And any other graph.
inline constexpr const char* kInputs = "input";
inline constexpr const char* kOutputs = "output";

}  // namespace megaloom
