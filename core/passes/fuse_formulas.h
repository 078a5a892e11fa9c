#pragma once

#include "core/ir/plan.h"

namespace megaloom {

/// Joins elementwise nodes wherever they add up to a function of one tensor, which a product can then take over.
void merge_activations(Graph& graph);

/// Moves each elementwise node into the one formula that reads it, or behind the reduction that feeds it.
void merge_formulas(Graph& graph, const TileTraits& tiles, KnobReader& knobs);

}  // namespace megaloom
