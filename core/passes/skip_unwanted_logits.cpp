#include "core/passes/skip_unwanted_logits.h"

#include <ranges>

namespace megaloom {

Graph skip_unwanted_logits(Graph graph, const Target& target) {
  if (!graph.is_decoder()) return graph;
  TensorId logits = graph.find(kLogits).tensor;
  for (Node& node : std::views::reverse(graph.nodes)) {
    if (node.output().tensor != logits) continue;
    // With ranks, each sends the others its share.
    if (const auto* gather = std::get_if<Send>(&node.op)) logits = gather->input.tensor;
    auto* head = std::get_if<WideLinear>(&node.op);
    if (head == nullptr) continue;
    head->rows = graph.add({WantedRows::kName, TensorKind::kTable, DType::kI32, {1, 1 + target.batch}});
    graph.nodes.insert(graph.nodes.begin(), {"", WantedRows::kName, WantedRows{head->rows, graph.find(kSampling)}});
    break;
  }
  return graph;
}

}  // namespace megaloom
