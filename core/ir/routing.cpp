#include "core/ir/routing.h"

#include <algorithm>
#include <array>
#include <random>
#include <utility>

namespace megaloom {
namespace {

/// Draws without replacement. The standard's distributions differ between libraries, and stored results must not.
void draw_experts(const Router& router, int64_t favourite, bool skewed, std::mt19937& random, std::vector<int>& route) {
  std::vector<int64_t> shares(router.experts);
  int64_t total = 0;
  for (int64_t rank = 0; rank < router.experts; ++rank) {
    total += shares[(favourite + rank) % router.experts] = skewed ? (1 << 16) / (rank + 1) : 1;
  }
  for (int64_t slot = 0; slot < router.top_k; ++slot) {
    int expert = 0;
    for (int64_t left = static_cast<int64_t>(random()) % total; left >= shares[expert]; ++expert)
      left -= shares[expert];
    total -= std::exchange(shares[expert], 0);
    route.push_back(expert);
  }
}

}  // namespace

std::vector<int> Routing::route(const std::vector<Router>& routers, int64_t token) const {
  std::vector<int> experts;
  if (routers.empty()) return experts;
  if (kind == Kind::kRecorded) {
    experts = recorded->at(token % recorded->size());
    experts.resize(routers.size() * routers.front().top_k);
    return experts;
  }
  std::mt19937 random(token);
  for (int64_t layer = 0; layer < std::ssize(routers); ++layer) {
    draw_experts(routers[layer], 37 * layer, kind == Kind::kSkewed, random, experts);
  }
  return experts;
}

const char* Routing::name() const {
  return std::array{"uniform", "skewed", "recorded"}.at(static_cast<std::size_t>(kind));
}

}  // namespace megaloom
