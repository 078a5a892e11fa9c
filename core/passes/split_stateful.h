#pragma once

#include "core/ir/graph.h"

namespace megaloom {

/// Cuts latent attention into its stages, and gives recurrent layers a list of the step's chunks where they need one.
Graph split_stateful(Graph graph, const Target& target, const TileTraits& tiles, KnobReader& knobs);

}  // namespace megaloom
