#pragma once

#include "core/ir/graph.h"

namespace megaloom {

/// Joins the small operators that splitting made with their neighbours, which saves a hop each.
Graph fuse_merges(Graph graph, const Target& target, const TileTraits& tiles, KnobReader& knobs);

}  // namespace megaloom
