#pragma once

#include "core/ir/graph.h"

namespace megaloom {

/// Makes one operator of a sum of parts and the norms and formulas that follow it, such as a norm after a block and
/// its residual. Such a chain may also begin at a norm.
Graph fuse_sums(Graph graph, KnobReader& knobs);

}  // namespace megaloom
