#pragma once

#include "workloads/graph_file/fields.h"

namespace megaloom::graph_file {

/// Those that "token_axes" lists, or else the first input's up to its last extent.
std::vector<TokenAxis> token_axes_of(const JsonField& root);

/// As Port has them.
struct PortShape {
  Shape own;
  std::vector<int> axes;
};

/// With `is_free`, the token axes may stand anywhere among the others, or be left out.
PortShape port_shape_of(const JsonField& field, const std::vector<TokenAxis>& token_axes, bool is_free);

}  // namespace megaloom::graph_file
