#include "core/passes/split_stateful.h"

#include <utility>

#include "core/support/error.h"

namespace megaloom {
namespace {

void split_latents(Graph& graph, const Node& node, LatentAttention op, const Target& target, KnobReader& knobs) {
  if (op.heads() > LatentAttention::kMaxHeads) {
    throw InputError("latent attention takes up to {} heads on a rank, and has {}; divide them with --tp",
                     LatentAttention::kMaxHeads, op.heads());
  }
  // Even where the tokens fill the SMs, one with a long context must not hold up the others.
  const int64_t splits = std::clamp<int64_t>(target.workers / target.batch, 4, AttentionSplits::kMost);
  op.split_keys =
      knobs.number(node.role + ".split_keys", {32, 1 << 16, {32, 64, 128, 256, 1024}},
                   2 * target.batch <= target.workers ? 64 : 1024, "positions that are worth another split");
  const auto temporary = [&](const char* suffix, std::vector<Extent> row) {
    row.insert(row.begin(), Extent(kTokens));
    return graph.add({node.name() + suffix, TensorKind::kActivation, DType::kBf16, std::move(row)});
  };
  op.absorbed = temporary(".absorbed", {op.heads() * op.rank()});
  op.rows = temporary(".rows", {op.latent.width});
  op.parts = temporary(".parts", {op.heads() * splits, op.rank() + 2});
  using enum LatentAttention::Stage;
  for (const auto& [suffix, stage, output] :
       {std::tuple("_absorb", kAbsorb, op.absorbed), std::tuple("_append", kAppend, op.rows),
        std::tuple("", kAttend, op.parts), std::tuple("_expand", kExpand, op.output)}) {
    std::tie(op.stage, op.output) = std::tie(stage, output);
    graph.nodes.push_back({node.scope, node.role + suffix, op});
  }
}

View list_chunks(Graph& graph, const DeltaNet& reader, const Target& target) {
  const View list = graph.add({ChunkList::kName, TensorKind::kTable, DType::kI32, {1, target.batch + 1}});
  graph.nodes.push_back({"", ChunkList::kName, ChunkList{list, reader.sequences, reader.positions}});
  return list;
}

}  // namespace

Graph split_stateful(Graph graph, const Target& target, const TileTraits& tiles, KnobReader& knobs) {
  View chunks;  // which the layers share
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (auto* latents = std::get_if<LatentAttention>(&node.op)) {
      latents->awaits_cache = tiles.is_wide();
      split_latents(graph, node, *latents, target, knobs);
      continue;
    }
    if (auto* recurrent = std::get_if<DeltaNet>(&node.op); recurrent != nullptr && tiles.is_wide())
      recurrent->chunks = chunks = chunks ? chunks : list_chunks(graph, *recurrent, target);
    graph.nodes.push_back(std::move(node));
  }
  return graph;
}

}  // namespace megaloom
