#include "core/passes/fuse_formulas.h"

#include "core/passes/rewriter.h"

namespace megaloom {
namespace {

std::vector<Formula*> formulas_of(Node& node) {
  if (auto* op = std::get_if<Elementwise>(&node.op)) return {&op->formula};
  if (auto* op = std::get_if<Reduce>(&node.op)) return {&op->prologue, &op->epilogue};
  if (auto* op = std::get_if<Pooling>(&node.op)) return {&op->prologue};
  return {};
}

/// Takes into each formula the elementwise nodes that feed it alone and that `allows`, and keeps the result if it
/// `suits`.
template <class FormulasOf, class Allows, class Suits>
void absorb_feeders(Graph& graph, FormulasOf formulas_in, Allows allows, Suits suits) {
  Rewriter rewriter(graph);
  for (Node& node : graph.nodes) {
    for (Formula* formula : formulas_in(node)) {
      Formula merged = *formula;
      std::vector<const Node*> absorbed;
      for (const Formula::Operand& operand : formula->operands) {
        const auto* feeder = rewriter.feeder<Elementwise>(operand.view);
        if (feeder == nullptr) continue;
        const auto place = std::ranges::find(merged.operands, operand) - merged.operands.begin();
        const std::optional<Formula> more = merged.with(place, feeder->formula);
        if (!more || !allows(rewriter.writer(operand.view))) continue;
        merged = *more;
        absorbed.push_back(&rewriter.writer(operand.view));
      }
      if (!suits(merged)) continue;
      *formula = merged;
      for (const Node* feeder : absorbed) rewriter.drop(*feeder);
    }
  }
}

void fuse_epilogues(Graph& graph, KnobReader& knobs) {
  Rewriter rewriter(graph);
  for (Node& node : graph.nodes) {
    const auto* op = std::get_if<Elementwise>(&node.op);
    for (std::size_t index = 0; op != nullptr && index < op->formula.operands.size(); ++index) {
      const View view = op->formula.operands[index].view;
      const Reduce* reduce = rewriter.feeder<Reduce>(view);
      if (reduce == nullptr || !op->formula.operands[index].is_direct()) continue;
      const std::optional<Formula> epilogue = op->formula.with(index, reduce->epilogue);
      if (!epilogue || !may_fuse(node, knobs)) continue;
      Reduce fused = *reduce;
      fused.output = op->output;
      fused.epilogue = *epilogue;
      rewriter.absorb(node, rewriter.writer(view), fused);
      break;
    }
  }
}

/// A merge can leave a node with one reader where it had two.
template <class Pass>
void until_settled(const Graph& graph, Pass pass) {
  for (std::size_t before = 0; std::exchange(before, graph.nodes.size()) != graph.nodes.size();) pass();
}

}  // namespace

void merge_activations(Graph& graph) {
  until_settled(graph, [&] {
    absorb_feeders(
        graph, formulas_of, [](const Node&) { return true; }, [](const Formula& merged) { return merged.is_plain(1); });
  });
}

void merge_formulas(Graph& graph, const TileTraits& tiles, KnobReader& knobs) {
  const auto allows = [&](const Node& node) { return may_fuse(node, knobs); };
  const auto any = [](const Formula&) { return true; };
  until_settled(graph, [&] {
    fuse_epilogues(graph, knobs);
    absorb_feeders(graph, formulas_of, allows, any);
  });
  // Every block of queries would compute the keys and values again, which pays only in a short step.
  const auto heads_of = [&](Node& node) -> std::vector<Formula*> {
    auto* op = std::get_if<SelfAttention>(&node.op);
    if (op == nullptr) return {};
    if (tiles.is_wide()) return {&op->query};
    return {&op->query, &op->key, &op->value};
  };
  absorb_feeders(graph, heads_of, allows, any);
}

}  // namespace megaloom
