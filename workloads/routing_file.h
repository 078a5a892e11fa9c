#pragma once

#include <filesystem>

#include "core/ir/routing.h"

namespace megaloom {

/// "uniform", "skewed", or a file of routes that suit these routers. It may have more layers than they.
Routing open_routing(const std::string& name, const std::vector<Router>& routers);

/// A routing as one text that needs no file: none without routers, a name, or a file's contents. And back.
std::string routing_to_text(const Routing& routing, const std::vector<Router>& routers);
Routing routing_from_text(const std::string& text, const std::vector<Router>& routers);

/// The text of a routing file.
std::string routes_to_json(const std::vector<std::vector<int>>& routes, const Router& router);

}  // namespace megaloom
