#pragma once

#include "core/ir/graph.h"

namespace megaloom {

/// Stacks products that share an input, and makes bias, gating, residual, norm and rope their neighbours' prologues
/// and epilogues. No knob changes the weights' layout, so weights can stay resident across candidates.
Graph fuse(Graph graph, const Target& target, const TileTraits& tiles, KnobReader& knobs);

}  // namespace megaloom
