#pragma once

#include "core/ir/graph.h"
#include "manifest/pools.h"

namespace megaloom {

/// A graph's caches, in the order of its nodes. No pass changes that order.
std::vector<Pool> pools_of(const Graph& graph);

/// How large the noise may be that stands for a cache's past: 1, or a smaller power of two. A model that scales its
/// scores up has learnt keys as much smaller, and with larger ones a rounding would pick the key.
float size_of_past(const Graph& graph, TensorId cache);

}  // namespace megaloom
