#pragma once

#include <utility>

#include "core/ir/graph.h"

namespace megaloom {

/// Finds who writes and reads a tensor, and lets nodes be dropped without moving the others.
class Rewriter {
 public:
  explicit Rewriter(Graph& graph)
      : graph_(graph), writer_(graph.tensors.size()), readers_(graph.tensors.size()), dropped_(graph.nodes.size()) {
    for (Node& node : graph.nodes) {
      for (const View& output : node.outputs()) writer_[output.tensor] = &node;
      for (const View& input : node.inputs()) readers_[input.tensor].push_back(&node);
    }
  }
  Rewriter(const Rewriter&) = delete;
  Rewriter& operator=(const Rewriter&) = delete;

  ~Rewriter() {
    std::vector<Node> kept;
    for (Node& node : graph_.nodes) {
      if (!dropped_[&node - graph_.nodes.data()]) kept.push_back(std::move(node));
    }
    graph_.nodes = std::move(kept);
  }

  [[nodiscard]] const std::vector<Node*>& readers(const View& view) const { return readers_[view.tensor]; }
  [[nodiscard]] Node& writer(const View& view) const { return *writer_[view.tensor]; }
  void drop(const Node& node) { dropped_[&node - graph_.nodes.data()] = true; }
  [[nodiscard]] bool is_dropped(const Node& node) const { return dropped_[&node - graph_.nodes.data()]; }

  /// Moves the readers of a whole tensor, or of parts of it, to some columns of another.
  void redirect(const View& from, const View& to) {
    readers_.resize(graph_.tensors.size());
    for (Node* reader : std::exchange(readers_[from.tensor], {})) {
      readers_[to.tensor].push_back(reader);
      for (View* input : reader->mutable_inputs()) {
        if (input->tensor == from.tensor) *input = {to.tensor, to.offset + input->offset, input->width};
      }
    }
  }

  /// The `Op` that makes this operand, if nothing else needs the result.
  template <class Op>
  [[nodiscard]] Op* feeder(const View& view) const {
    const bool is_private = view && graph_[view].kind == TensorKind::kActivation && readers(view).size() == 1;
    return is_private && view == graph_.whole(view.tensor) ? std::get_if<Op>(&writer(view).op) : nullptr;
  }

  /// Puts `fused` in the place of `node`, and drops the node whose work and name it takes over.
  void absorb(Node& node, const Node& absorbed, const Operator& fused) {
    graph_.tensors[absorbed.output().tensor].name.clear();
    node = {absorbed.scope, absorbed.role, fused};
    if (Tensor& output = graph_.tensors[node.output().tensor]; output.kind == TensorKind::kActivation) {
      output.name = node.name();
    }
    drop(absorbed);
  }

  /// Stacking a weight that something else reads, such as a tied embedding, would store it twice.
  [[nodiscard]] bool can_stack(const Linear& linear, const Linear& sibling) const {
    return !linear.gated && graph_[linear.weight].format == graph_[sibling.weight].format &&
           readers(linear.weight).size() == 1 && (!linear.bias || readers(linear.bias).size() == 1);
  }

 private:
  Graph& graph_;
  std::vector<Node*> writer_;
  std::vector<std::vector<Node*>> readers_;
  std::vector<bool> dropped_;
};

/// Asked of each node that could be folded into another.
inline bool may_fuse(const Node& node, KnobReader& knobs) {
  const bool usually = knobs.flag("fusion", true, "default of every ROLE.fusion");
  return knobs.flag(node.role + ".fusion", usually, "make it a neighbour's prologue or epilogue");
}

}  // namespace megaloom
