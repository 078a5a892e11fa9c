#pragma once

#include "core/ir/graph.h"

namespace megaloom {

/// Has a decoder's head multiply only the rows whose logits are read. Of a prompt, that is usually just the last.
Graph skip_unwanted_logits(Graph graph, const Target& target);

}  // namespace megaloom
