#pragma once

#include "runtime/bundle/generate.h"
#include "runtime/engine/server.h"

namespace megaloom::bundle {

/// What a Server does, with the host waiting for every step. A request begins once there is a slot for it and pages for
/// all its positions, and its prompt has steps of its own. `goes_on` gets -1 where no token could be drawn.
void serve_on_host(Model& model, std::span<const runtime::Server::Request> requests, const TokenObserver& goes_on);

}  // namespace megaloom::bundle
