#include "core/ir/pools.h"

#include <bit>
#include <cmath>

namespace megaloom {
namespace {

/// Of a cache, from the first node that uses it.
Pool describe_pool(const Graph& graph, const Node& node, const View& cache) {
  const Tensor& tensor = graph[cache];
  Pool pool = {.tensor = cache.tensor,
               .kind = tensor.is_state() ? Pool::Kind::kRecurrent : Pool::Kind::kLatents,
               .heads = static_cast<int>(tensor.shape[1].size),
               .rows = static_cast<int>(tensor.shape[2].size),
               .width = static_cast<int>(tensor.width()),
               .value_bytes = static_cast<int>(size_of(tensor.type))};
  const auto* append = std::get_if<KvAppend>(&node.op);
  if (const auto* attention = append != nullptr ? &append->attention : std::get_if<Attention>(&node.op)) {
    pool.kind = cache == attention->key_cache ? Pool::Kind::kKeys : Pool::Kind::kValues;
    pool.window = static_cast<int>(attention->window);
  }
  return pool;
}

}  // namespace

std::vector<Pool> pools_of(const Graph& graph) {
  std::vector<Pool> pools;
  for (const Node& node : graph.nodes) {
    const int layer = pools.empty() ? 0 : pools.back().layer + 1;
    for (const View& input : node.inputs()) {
      if (graph[input].kind == TensorKind::kCache && std::ranges::count(pools, input.tensor, &Pool::tensor) == 0)
        pools.emplace_back(describe_pool(graph, node, input)).layer = layer;
    }
  }
  return pools;
}

float size_of_past(const Graph& graph, TensorId cache) {
  for (const Node& node : graph.nodes) {
    const auto* op = std::get_if<Attention>(&node.op);
    if (op == nullptr || op->key_cache.tensor != cache) continue;
    const auto excess = static_cast<unsigned>(std::lround(op->options.scale * std::sqrt(op->head_dim())));
    return 1 / static_cast<float>(std::bit_ceil(excess));
  }
  return 1;
}

}  // namespace megaloom
