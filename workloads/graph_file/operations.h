#pragma once

#include <functional>

#include "workloads/graph_file/shaped_builder.h"

namespace megaloom::graph_file {

/// A node, with its inputs found and counted.
struct Call {
  ShapedBuilder& builder;
  const JsonField& node;
  const std::vector<Value>& in;
  /// Finds a file that the node names.
  const std::function<std::filesystem::path(const JsonField&)>& locate;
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

}  // namespace megaloom::graph_file
