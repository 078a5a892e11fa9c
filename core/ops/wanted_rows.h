#pragma once

#include "core/ops/operator.h"

namespace megaloom {

/// Lists the rows of a step whose logits somebody reads. Only the compiler makes one, so it has no reference.
struct WantedRows {
  static constexpr const char* kName = "wanted_rows";

  View output;  ///< their count, then the rows in no fixed order
  View settings;

  std::vector<View*> inputs() { return {&settings}; }
  static std::string attributes() { return {}; }
  [[nodiscard]] TaskGrid tile(const TileContext& /*context*/) const {
    return {
        .shape = {1},
        .accesses = {{AccessMode::kRead, settings.tensor, Region(2)}, {AccessMode::kWrite, output.tensor, Region(2)}},
        .tile = {kName, {}, 4},
        .operands = {output, settings}};
  }
};

}  // namespace megaloom
