#pragma once

#include <memory>

#include "core/ir/tensor.h"

namespace megaloom {

/// Where a graph chooses experts. A token's choices in all of a graph's routers, one after the other, are its route.
struct Router {
  View chosen;  ///< an output: each token's experts, best first, and then their weights
  View pinned;  ///< an input: experts that replace the chosen ones, or -1
  int64_t experts = 0;
  int64_t top_k = 0;
};

/// Which experts the tokens of a benchmark go to.
struct Routing {
  enum class Kind : std::uint8_t {
    kUniform,
    kSkewed,  ///< the n-th most popular expert of a layer is drawn in proportion to 1 / n
    kRecorded,
  };

  Kind kind = Kind::kUniform;
  std::shared_ptr<const std::vector<std::vector<int>>> recorded;  ///< routes, which repeat as often as needed

  /// Always the same for one token. A graph with fewer layers gets the start of it.
  [[nodiscard]] std::vector<int> route(const std::vector<Router>& routers, int64_t token) const;
  [[nodiscard]] const char* name() const;
  bool operator==(const Routing&) const = default;
};

}  // namespace megaloom
