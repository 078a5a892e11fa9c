#pragma once

#include "core/ir/graph.h"

namespace megaloom {

/// Reads the knob `devices`.
Ranks choose_ranks(const Target& target, KnobReader& knobs);

/// One rank's graph. Weights are divided as they say, the layouts of activations follow from them, and a collective
/// goes wherever a node needs another layout than it is given.
Graph shard(Graph graph, int ranks);

}  // namespace megaloom
