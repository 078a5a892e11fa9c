#pragma once

#include "runtime/engine/engine.h"

namespace megaloom::runtime {

/// Gets each new token of the request with that index, and says whether the request goes on.
using TokenObserver = std::function<bool(std::size_t index, const Event& event)>;

/// Serves the requests to their end, on an engine that has no others. It relies on nothing that the cache held, and
/// repeats bit for bit.
void generate(Engine& engine, std::vector<Request> requests, const TokenObserver& goes_on, unsigned most_steps = ~0U);

/// Throws for the token -1, which a step gives where it has nothing to draw from.
int require_token(int token);

}  // namespace megaloom::runtime
