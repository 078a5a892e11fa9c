#pragma once

#include "workloads/graph_file/operations.h"

namespace megaloom::graph_file {

using Locate = std::function<std::filesystem::path(const JsonField&)>;

/// Lowers a file's inputs, weights, nodes and outputs.
Graph build_graph(const JsonField& root, const Locate& locate);

}  // namespace megaloom::graph_file
