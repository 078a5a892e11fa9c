#include "workloads/routing_file.h"

#include <algorithm>
#include <span>

#include "core/support/error.h"
#include "core/support/text.h"
#include "runtime/files/json.h"

namespace megaloom {
namespace {

constexpr int kRoutingVersion = 1;

std::vector<int> read_route(const JsonField& token, const std::vector<Router>& routers) {
  const std::vector<JsonField> layers = token.items();
  if (layers.size() < routers.size()) {
    token.refuse(fmt::format("has {} layers and the model routes in {}; record it again with this model", layers.size(),
                             routers.size()));
  }
  std::vector<int> route;
  for (std::size_t layer = 0; layer < routers.size(); ++layer) {
    const Router& router = routers[layer];
    const std::vector<JsonField> experts = layers[layer].items();
    if (std::ssize(experts) != router.top_k) layers[layer].refuse(fmt::format("must name {} experts", router.top_k));
    const std::ptrdiff_t first = std::ssize(route);
    for (const JsonField& field : experts) {
      const auto expert = static_cast<int>(field.integer(0, router.experts - 1));
      if (std::find(route.begin() + first, route.end(), expert) != route.end())
        layers[layer].refuse("names an expert twice");
      route.push_back(expert);
    }
  }
  return route;
}

Routing read_routing(const JsonField& root, const std::vector<Router>& routers) {
  if (root["version"].integer(1, INT32_MAX) > kRoutingVersion)
    root["version"].refuse("is newer than this Megaloom reads; upgrade Megaloom");
  if (root["experts"].integer(1, INT32_MAX) != routers.front().experts) {
    root["experts"].refuse(
        fmt::format("differs from the model's {}; record it again with this model", routers.front().experts));
  }
  std::vector<std::vector<int>> routes;
  for (const JsonField& token : root["routes"].items()) routes.push_back(read_route(token, routers));
  if (routes.empty()) root["routes"].refuse("is empty; it needs at least one token");
  return {Routing::Kind::kRecorded, std::make_shared<const std::vector<std::vector<int>>>(std::move(routes))};
}

}  // namespace

Routing open_routing(const std::string& name, const std::vector<Router>& routers) {
  if (routers.empty()) throw InputError("--routing needs a model with experts, and this one has none");
  if (lower_case(name) == "uniform") return {};
  if (lower_case(name) == "skewed") return {Routing::Kind::kSkewed};
  if (std::error_code ignored; !std::filesystem::exists(name, ignored)) {
    throw InputError("--routing {}: no such file; give uniform, skewed, or a file from run --save-routing", name);
  }
  return read_routing(JsonField::read(name), routers);
}

std::string routing_to_text(const Routing& routing, const std::vector<Router>& routers) {
  if (routers.empty()) return "";
  return routing.kind == Routing::Kind::kRecorded ? routes_to_json(*routing.recorded, routers.front()) : routing.name();
}

Routing routing_from_text(const std::string& text, const std::vector<Router>& routers) {
  if (text.empty() || routers.empty()) return {};
  return text.starts_with('{') ? read_routing(JsonField::parse(text, "the stored routing"), routers)
                               : open_routing(text, routers);
}

std::string routes_to_json(const std::vector<std::vector<int>>& routes, const Router& router) {
  const auto line = [&](const std::vector<int>& route) {
    std::vector<std::string> layers;
    for (std::size_t first = 0; first < route.size(); first += router.top_k) {
      layers.push_back("[" + join(std::span(route).subspan(first, router.top_k), ",") + "]");
    }
    return "[" + join(layers, ",") + "]";
  };
  return fmt::format("{{\"version\": {}, \"experts\": {}, \"routes\": [\n{}\n]}}\n", kRoutingVersion, router.experts,
                     join(routes, ",\n", line));
}

}  // namespace megaloom
