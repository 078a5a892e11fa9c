#pragma once

#include "runtime/bundle/model.h"

namespace megaloom::bundle {

/// Gets each token as it is made, and says whether that request goes on.
using TokenObserver = std::function<bool(int request, int token)>;

/// Serves the requests to their end. Ranks have no loop on the device, so the host drives them.
void generate(Model& model, std::span<bundle_request> requests, const TokenObserver& goes_on);

}  // namespace megaloom::bundle
