#pragma once

#include "core/ir/graph.h"

namespace megaloom {

/// Makes the norm of a whole row the prologue of the matmuls that read it.
void fuse_row_norms(Graph& graph, const Target& target, KnobReader& knobs);

}  // namespace megaloom
