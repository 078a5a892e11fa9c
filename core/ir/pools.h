#pragma once

#include "core/ir/graph.h"
#include "manifest/pools.h"

namespace megaloom {

/// A graph's caches, in the order of its nodes. No pass changes that order.
std::vector<Pool> pools_of(const Graph& graph);

}  // namespace megaloom
