#pragma once

#include "core/ir/graph.h"

namespace megaloom {

/// With the knob `packing`, stores the matmuls' bfloat16 weights in 12 bits.
Graph pack_weights(Graph graph, KnobReader& knobs);

}  // namespace megaloom
