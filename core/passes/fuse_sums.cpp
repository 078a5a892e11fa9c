#include "core/passes/fuse_sums.h"

#include "core/passes/rewriter.h"

namespace megaloom {
namespace {

const RmsNorm* row_norm_of(const Graph& graph, const Rewriter& rewriter, const View& view) {
  const RmsNorm* norm = rewriter.feeder<RmsNorm>(view);
  const bool fits = norm != nullptr && norm->norm.gain.width == view.width && view.width <= Combine::kWidestNorm;
  return fits && !graph[norm->input].is_fixed() ? norm : nullptr;
}

const Combine* open_sum_of(const Rewriter& rewriter, const View& view) {
  const Combine* sum = rewriter.feeder<Combine>(view);
  return sum != nullptr && sum->steps.size() < Combine::kMostSteps ? sum : nullptr;
}

/// The operand that a formula could be the epilogue of. Of several, the step waits for the one that is made last.
Formula::Operand* last_made(const Graph& graph, const Rewriter& rewriter, Formula& formula) {
  Formula::Operand* last = nullptr;
  for (Formula::Operand& operand : formula.operands) {
    if (!operand.indexing.is_identity() || operand.view.width != formula.width) continue;
    if (row_norm_of(graph, rewriter, operand.view) == nullptr && open_sum_of(rewriter, operand.view) == nullptr)
      continue;
    if (last == nullptr || &rewriter.writer(operand.view) > &rewriter.writer(last->view)) last = &operand;
  }
  return last;
}

void extend_sums(Graph& graph, KnobReader& knobs) {
  Rewriter rewriter(graph);
  for (Node& node : graph.nodes) {
    const auto* op = std::get_if<Elementwise>(&node.op);
    if (op == nullptr || graph[op->output].type != DType::kBf16) continue;
    Combine::Step step = {.formula = op->formula};
    Formula::Operand* own = last_made(graph, rewriter, step.formula);
    if (own == nullptr || !may_fuse(node, knobs)) continue;

    View source = std::exchange(own->view, {});
    const Node* first = &rewriter.writer(source);
    if (const RmsNorm* norm = row_norm_of(graph, rewriter, source)) {
      step.norm = norm->norm;
      source = norm->input;
      rewriter.drop(*first);
    }
    Combine fused = {.parts = source};
    if (const Combine* sum = open_sum_of(rewriter, source)) {
      fused = *sum;
      first = &rewriter.writer(source);
    }
    fused.output = op->output;
    fused.steps.push_back(step);
    rewriter.absorb(node, *first, fused);
  }
}

}  // namespace

Graph fuse_sums(Graph graph, KnobReader& knobs) {
  extend_sums(graph, knobs);
  return graph;
}

}  // namespace megaloom
