#pragma once

#include <functional>

#include "workloads/graph_file/shaped_builder.h"

namespace megaloom::graph_file {

/// Finds a file that a field names.
using Locate = std::function<std::filesystem::path(const JsonField&)>;

/// A node, with its inputs found and counted.
struct Call {
  ShapedBuilder& builder;
  const JsonField& node;
  const std::vector<Value>& in;
  const Locate& locate;
};

struct Operation {
  std::size_t least_inputs = 1;
  std::size_t most_inputs = 1;
  std::vector<std::string> attributes;
  std::function<Value(const Call&)> lower;
  std::map<std::size_t, Value::Kind> kinds;  ///< of the inputs that are not numbers
};

/// By the value of "op".
const std::map<std::string, Operation>& operations();

Value lower_custom(const Call& call);
Value lower_attention(const Call& call);
Value lower_pool(const Call& call);
Value lower_at_position(const Call& call);
Value lower_position(const Call& call);

/// Lowers a file's inputs, weights, nodes and outputs.
Graph build_graph(const JsonField& root, const Locate& locate);

}  // namespace megaloom::graph_file
