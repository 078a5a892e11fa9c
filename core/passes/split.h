#pragma once

#include "core/ir/graph.h"

namespace megaloom {

/// Spreads long reductions (attention over the context, argmax over the vocabulary) across workers, as an operator
/// that makes partial results and one that joins them.
Graph split_reductions(Graph graph, const Target& target, KnobReader& knobs);

}  // namespace megaloom
