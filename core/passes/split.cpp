#include "core/passes/split.h"

namespace megaloom {
namespace {

int default_splits(const Attention& attention, const Target& target) {
  // A merge costs a hop, in which one worker would get through about this much of a cache.
  constexpr int64_t kUnsplitBytes = int64_t{96} * 1024;
  constexpr int64_t kKeysPerRound = 16 * kConsumerWarps;
  const int64_t keys = attention.visible(target.context);
  if (keys * attention.head_dim() * 4 <= kUnsplitBytes) return 1;
  const int64_t idle_workers = target.workers / (target.batch * attention.kv_heads());
  return static_cast<int>(std::min(idle_workers, ceil_div(keys, kKeysPerRound / 2)));
}

void split_attention(Graph& graph, const Node& node, const Target& target, KnobReader& knobs) {
  Attention parts = std::get<Attention>(node.op);
  parts.splits = knobs.number(node.role + ".splits", {1, 64, {1, 2, 4, 8, 16}}, default_splits(parts, target),
                              "parts of each sequence's context, each a task");
  if (parts.splits == 1) {
    graph.nodes.push_back(node);
    return;
  }
  const View merged = parts.output;
  parts.output = graph.add({node.name() + ".parts",
                            TensorKind::kActivation,
                            DType::kF32,
                            {Extent(kTokens), parts.heads(), parts.splits, parts.head_dim() + 2}});
  graph.nodes.push_back({node.scope, node.role, parts});
  graph.nodes.push_back({node.scope, node.role + "_merge", AttentionMerge{merged, parts.output}});
}

void split_argmax(Graph& graph, const Node& node, const Target& target) {
  const auto& whole = std::get<Argmax>(node.op);
  const int64_t blocks = std::max(target.workers / target.batch, 1);
  const int64_t block = round_up(ceil_div(whole.input.width, blocks), kFragment);
  const View candidates = graph.add({node.name() + ".candidates",
                                     TensorKind::kActivation,
                                     DType::kI32,
                                     {Extent(kTokens), ceil_div(whole.input.width, block), 2}});
  graph.nodes.push_back({node.scope, node.role, Argmax{candidates, whole.input, Argmax::Stage::kBlocks, block}});
  graph.nodes.push_back({node.scope, node.role + "_merge", Argmax{whole.output, candidates, Argmax::Stage::kFinal}});
}

}  // namespace

Graph split_reductions(Graph graph, const Target& target, KnobReader& knobs) {
  std::vector<Node> nodes;
  nodes.swap(graph.nodes);
  for (const Node& node : nodes) {
    if (std::holds_alternative<Attention>(node.op)) {
      split_attention(graph, node, target, knobs);
    } else if (std::holds_alternative<Argmax>(node.op)) {
      split_argmax(graph, node, target);
    } else {
      graph.nodes.push_back(node);
    }
  }
  return graph;
}

}  // namespace megaloom
