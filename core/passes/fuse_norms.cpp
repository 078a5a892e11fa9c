#include "core/passes/fuse_norms.h"

#include <numeric>

#include "core/ops/token_blocks.h"
#include "core/passes/rewriter.h"

namespace megaloom {
namespace {

/// Where an operator that starts with a product keeps its input, and the norm that it can apply to it.
struct Prologue {
  View* input = nullptr;
  Norm* norm = nullptr;
};

Prologue prologue_of(Node& node) {
  if (auto* linear = std::get_if<Linear>(&node.op)) return {&linear->input, &linear->norm};
  if (auto* route = std::get_if<Route>(&node.op)) return {&route->input, &route->norm};
  if (auto* experts = std::get_if<Experts>(&node.op)) return {&experts->input, &experts->norm};
  return {};
}

void fuse_rms_norms(Graph& graph, KnobReader& knobs) {
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes) {
    const auto* norm = std::get_if<RmsNorm>(&node.op);
    if (norm == nullptr || norm->norm.gain.width != norm->input.width) continue;
    const auto multiplies_it = [norm](Node* reader) {
      const View* input = prologue_of(*reader).input;
      return input != nullptr && *input == norm->output &&
             std::ranges::count(reader->inputs(), norm->output.tensor, &View::tensor) == 1;
    };
    const std::vector<Node*>& readers = rewriter.readers(norm->output);
    if (graph[norm->output].kind != TensorKind::kActivation || !std::ranges::all_of(readers, multiplies_it)) continue;
    if (!may_fuse(node, knobs)) continue;
    for (Node* reader : readers) {
      *prologue_of(*reader).input = norm->input;
      *prologue_of(*reader).norm = norm->norm;
    }
    rewriter.drop(node);
  }
}

/// The reduction as a prologue, if it is a layer norm of a whole row, times one weight and perhaps plus another.
Norm as_layer_norm(const Graph& graph, const Reduce& op) {
  const std::vector<Formula::Operand>& operands = op.epilogue.operands;
  if (op.kind != Reduce::Kind::kLayerNorm || !op.prologue.is_copy() || op.length != op.prologue.width) return {};
  if (!op.epilogue.is_plain(2) && !op.epilogue.is_plain(3)) return {};
  std::vector<int> order(operands.size());  // of the normalized row, the gain and the shift
  std::iota(order.begin(), order.end(), 0);
  const auto variable = [&](int role) { return Expression::variable(order[role]); };
  const auto is_weight = [&](int index) {
    return operands[index].view && graph[operands[index].view].kind == TensorKind::kWeight;
  };
  const bool shifts = order.size() == 3;
  do {
    const Expression scaled = Expression::call("mul", {variable(0), variable(1)});
    if (op.epilogue.expression != (shifts ? Expression::call("add", {scaled, variable(2)}) : scaled)) continue;
    if (operands[order[0]].view || !std::all_of(order.begin() + 1, order.end(), is_weight)) return {};
    return {.gain = operands[order[1]].view,
            .epsilon = op.epsilon,
            .centers = true,
            .shift = shifts ? operands[order[2]].view : View()};
  } while (std::ranges::next_permutation(order).found);
  return {};
}

/// A matmul takes the mean before it multiplies, so the row must fit in its registers. An encoder also adds the norm's
/// result back later: for such readers, the first matmul gives it out.
void fuse_layer_norms(Graph& graph, const Target& target, KnobReader& knobs) {
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes) {
    const auto* op = std::get_if<Reduce>(&node.op);
    const Norm norm = op != nullptr && graph[op->output].type == DType::kBf16 ? as_layer_norm(graph, *op) : Norm();
    if (!norm) continue;
    const auto multiplies_it = [&](const Node* reader) {
      const auto* linear = std::get_if<Linear>(&reader->op);
      if (linear == nullptr || linear->input != op->output || linear->residual.tensor == op->output.tensor)
        return false;
      const int64_t tokens = choose_block_tokens(reader->role, graph.tensors, linear->weight, target, knobs);
      return !linear->norm && op->length <= Linear::held_columns(tokens);
    };
    const std::vector<Node*>& readers = rewriter.readers(op->output);
    if (readers.empty() || !multiplies_it(readers.front()) || !may_fuse(node, knobs)) continue;
    const bool is_private =
        graph[op->output].kind == TensorKind::kActivation && std::ranges::all_of(readers, multiplies_it);
    if (!is_private) std::get<Linear>(readers.front()->op).normalized = op->output;
    for (Node* reader : readers) {
      if (!multiplies_it(reader)) continue;
      std::get<Linear>(reader->op).input = op->prologue.operands.front().view;
      std::get<Linear>(reader->op).norm = norm;
    }
    rewriter.drop(node);
  }
}

}  // namespace

void fuse_row_norms(Graph& graph, const Target& target, KnobReader& knobs) {
  fuse_rms_norms(graph, knobs);
  fuse_layer_norms(graph, target, knobs);
}

}  // namespace megaloom
