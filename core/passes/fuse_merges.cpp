#include "core/passes/fuse_merges.h"

#include <span>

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

/// Whether it only adds up splits and perhaps a residual, which a neighbour can do as well.
bool only_adds(const Combine* sum) { return sum != nullptr && !sum->routes && !sum->norm && sum->steps.empty(); }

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
    if (!only_adds(sum) || sum->residual) continue;
    if (graph[sum->parts].shape[1].size > KvAppend::kMostParts || !may_fuse(writer, knobs)) continue;
    for (View* view : {&attention.query, &attention.key, &attention.value}) view->tensor = sum->parts.tensor;
    rewriter.drop(writer);
  }
}

/// The weight of the first matmul after `node` that does not depend on the routing.
View next_dense_weight(const Graph& graph, const Node& node) {
  for (const Node& later : std::span(&node, graph.nodes.data() + graph.nodes.size())) {
    const auto* linear = std::get_if<Linear>(&later.op);
    if (linear != nullptr && !linear->grouping && !linear->picks) return linear->weight;
  }
  return {};
}

/// A single token's blocks are its slots, so it needs no table, and all that follows can signal in its data.
void pass_picks(Graph& graph, TopK& top, const Grouping& grouping, const std::vector<Node*>& matmuls) {
  Tensor& table = graph.tensors[grouping.table.tensor];
  table = {graph[top.output].name + ".picks", TensorKind::kActivation, DType::kI32, {Extent(kTokens), grouping.slots}};
  top.picks = graph.whole(grouping.table.tensor);
  for (Node* node : matmuls) {
    auto& linear = std::get<Linear>(node->op);
    linear.grouping = {};
    linear.picks = top.picks;
    linear.groups = grouping.groups;
    if (node == matmuls.front()) linear.upcoming = next_dense_weight(graph, *node);
  }
}

/// With few tokens one task picks all their experts, so it can group them too.
void fuse_groupings(Graph& graph, bool needs_tables, KnobReader& knobs) {
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes) {
    const auto* group = std::get_if<Group>(&node.op);
    if (group == nullptr) continue;
    auto* top = std::get_if<TopK>(&rewriter.writer(group->grouping.keys).op);
    if (top == nullptr || top->grouping || top->picks || !may_fuse(node, knobs)) continue;
    if (needs_tables) {
      top->grouping = group->grouping;
    } else {
      pass_picks(graph, *top, group->grouping, rewriter.readers(group->output));
    }
    rewriter.drop(node);
  }
}

/// The last split of a low-latency matmul can add the others, in place of a merge.
void fuse_sums_into_matmuls(Graph& graph, KnobReader& knobs) {
  const Rewriter rewriter(graph);
  for (Node& node : graph.nodes) {
    const auto* sum = std::get_if<Combine>(&node.op);
    const Linear* splits = only_adds(sum) ? rewriter.feeder<Linear>(sum->parts) : nullptr;
    if (splits == nullptr || splits->splits == 1 || !may_fuse(node, knobs)) continue;
    Linear last = *splits;
    last.output = sum->output;
    last.residual = sum->residual;
    last.addends = sum->parts;
    --graph.tensors[last.addends.tensor].shape[1].size;
    node = {node.scope + "last_split.", rewriter.writer(last.addends).role, last};
  }
}

}  // namespace

Graph fuse_merges(Graph graph, const Target& target, const TileTraits& tiles, KnobReader& knobs) {
  fuse_norms_after_sums(graph, knobs);
  fuse_sums_before_appends(graph, knobs);
  const bool needs_tables = target.batch > 1 || tiles.signals != TileTraits::Signals::kUsuallyInData;
  if (tiles.fuses_groupings) fuse_groupings(graph, needs_tables, knobs);
  // Behind a counter, the last split would start only when the others have ended.
  if (tiles.signals == TileTraits::Signals::kUsuallyInData) fuse_sums_into_matmuls(graph, knobs);
  return graph;
}

}  // namespace megaloom
