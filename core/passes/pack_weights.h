#pragma once

#include "core/ir/graph.h"

namespace megaloom {

/// With the knob `packing`, stores the matmuls' bfloat16 weights in 12 bits. The default depends on the model alone,
/// since all its kernels share one copy of the weights.
Graph pack_weights(Graph graph, KnobReader& knobs);

}  // namespace megaloom
