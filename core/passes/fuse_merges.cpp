#include "core/passes/fuse_merges.h"

#include "core/passes/rewriter.h"

namespace megaloom {
namespace {

void fuse_norms_after_sums(Graph& graph, KnobReader& knobs) {
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes) {
    const auto* norm = std::get_if<RmsNorm>(&node.op);
    if (norm == nullptr || norm->norm.gain.width != norm->input.width || norm->input.width > Combine::kWidestNorm)
      continue;
    if (graph[norm->input].kind != TensorKind::kActivation || graph[norm->output].kind != TensorKind::kActivation)
      continue;
    auto* sum = std::get_if<Combine>(&rewriter.writer(norm->input).op);
    if (sum == nullptr || sum->norm || sum->output != norm->input || !may_fuse(node, knobs)) continue;
    sum->norm = norm->norm;
    sum->normalized = norm->output;
    rewriter.drop(node);
  }
}

/// Appending to the cache can add up the splits of the product that made the heads.
void fuse_sums_before_appends(Graph& graph, KnobReader& knobs) {
  Rewriter rewriter(graph);
  for (Node& node : graph.nodes) {
    auto* append = std::get_if<KvAppend>(&node.op);
    if (append == nullptr) continue;
    Attention& attention = append->attention;
    const View heads = attention.query;
    if (graph[heads].kind != TensorKind::kActivation || rewriter.readers(heads).size() != 3) continue;
    if (attention.key.tensor != heads.tensor || attention.value.tensor != heads.tensor) continue;
    const Node& writer = rewriter.writer(heads);
    const auto* sum = std::get_if<Combine>(&writer.op);
    if (sum == nullptr || sum->residual || sum->routes || sum->norm) continue;
    if (graph[sum->parts].shape[1].size > KvAppend::kMostParts || !may_fuse(writer, knobs)) continue;
    for (View* view : {&attention.query, &attention.key, &attention.value}) view->tensor = sum->parts.tensor;
    rewriter.drop(writer);
  }
}

/// With few tokens one task picks all their experts, so it can group them too.
void fuse_groupings(Graph& graph, KnobReader& knobs) {
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes) {
    const auto* group = std::get_if<Group>(&node.op);
    if (group == nullptr) continue;
    auto* top = std::get_if<TopK>(&rewriter.writer(group->grouping.keys).op);
    if (top == nullptr || top->grouping || !may_fuse(node, knobs)) continue;
    top->grouping = group->grouping;
    rewriter.drop(node);
  }
}

}  // namespace

Graph fuse_merges(Graph graph, const TileTraits& tiles, KnobReader& knobs) {
  fuse_norms_after_sums(graph, knobs);
  fuse_sums_before_appends(graph, knobs);
  if (tiles.fuses_groupings) fuse_groupings(graph, knobs);
  return graph;
}

}  // namespace megaloom
