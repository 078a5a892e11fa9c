#pragma once

#include "core/ir/plan.h"

namespace megaloom {

/// Spreads long reductions (attention over the context, a draw over the vocabulary, a wide product over its columns)
/// across workers, as an operator that makes partial results and one that joins them.
Graph split_reductions(Graph graph, const Target& target, const TileTraits& tiles, KnobReader& knobs);

}  // namespace megaloom
