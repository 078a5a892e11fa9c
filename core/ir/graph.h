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
  [[nodiscard]] std::vector<View> outputs() const;
  /// The first of them.
  [[nodiscard]] View output() const;
  /// The operands in use.
  [[nodiscard]] std::vector<View> inputs() const;
  std::vector<View*> mutable_inputs();
};

/// An input or an output, as the caller sees it.
struct Port {
  /// Where an input's values come from: the caller, or what the engine knows of a row.
  enum class Source : std::uint8_t { kCaller, kToken, kPosition, kSequence };
  /// In `axes`: the next of `shape`. A key axis is as long as the step's sequences, and the row has room for the
  /// longest.
  enum Axis : std::int8_t { kOwnAxis = -1, kKeyAxis = -2 };

  std::string name;
  View view;
  DType type = DType::kBf16;
  std::vector<int64_t> shape;  ///< of one token
  int64_t limit = 0;           ///< integers must be below it
  bool is_split = false;       ///< each rank has its share of the columns
  Source source = Source::kCaller;
  /// Of its tensor in a file: each a token axis's index, or an Axis. Every token along the others has the same row.
  std::optional<std::vector<int>> axes;  ///< none for all token axes and then its own
};

/// Of an integer input that indexes no table. float32 holds every integer that is nearer to zero.
inline constexpr int64_t kIntegerLimit = 1 << 24;

/// One of the axes that come before every port's own. Together they count the tokens, and the last runs along a
/// sequence.
struct TokenAxis {
  std::string name;  ///< none for a constant
  int64_t size = 1;  ///< at most
  bool is_fixed = false;

  [[nodiscard]] std::string text() const { return name.empty() ? std::to_string(size) : name; }
};

/// One step of a tensor program. Nodes are in dependency order, and each writes whole tensors.
struct Graph {
  std::vector<Tensor> tensors;
  std::vector<Node> nodes;
  std::vector<Router> routers;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<TokenAxis> token_axes = {{kTokens, kMaxTokensWithoutCache}};

  /// Returns a view of the whole new tensor.
  View add(Tensor tensor);
  [[nodiscard]] View whole(TensorId tensor) const { return {tensor, 0, tensors[tensor].width()}; }
  [[nodiscard]] View find(const std::string& name) const;
  [[nodiscard]] const Tensor& operator[](const View& view) const { return tensors[view.tensor]; }
  /// Whether some node reads or writes each tensor. Fusion leaves the others behind.
  [[nodiscard]] std::vector<bool> used_tensors() const;
  template <class Op>
  [[nodiscard]] bool holds() const {
    return std::ranges::any_of(nodes, [](const Node& node) { return std::holds_alternative<Op>(node.op); });
  }
  /// Whether it takes token ids and draws the next ones. Any other graph is a program, from its inputs to its outputs.
  [[nodiscard]] bool is_decoder() const { return holds<Sample>(); }
  /// The tokens that it draws from, or 0.
  [[nodiscard]] int64_t vocabulary() const { return is_decoder() ? outputs.front().shape.front() : 0; }
  /// Whether sequences have a past that later steps read, so that a step's cost depends on the context.
  [[nodiscard]] bool has_cache() const { return std::ranges::count(tensors, TensorKind::kCache, &Tensor::kind) > 0; }
  /// Of one step.
  [[nodiscard]] int most_sequences() const { return has_cache() ? kMaxSequences : most_tokens(); }
  /// Whether a token's outputs depend on the others of its sequence, or on its place among them.
  [[nodiscard]] bool mixes_tokens() const;
  /// The port's `axes`, also where it has none.
  [[nodiscard]] std::vector<int> axes_of(const Port& port) const;
  /// Of a program's step.
  [[nodiscard]] int most_tokens() const;
  /// Of a weight in its narrowest matrix.
  [[nodiscard]] int fewest_bits() const;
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
// And a head that drafts for one: the decoder gives it features, and it carries its own hidden state from step to step.
inline constexpr const char* kFeatures = "features";
inline constexpr const char* kCarried = "carried";
inline constexpr const char* kHidden = "hidden";

}  // namespace megaloom
