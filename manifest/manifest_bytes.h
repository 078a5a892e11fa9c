#pragma once

#include <string_view>

#include "manifest/manifest.h"

namespace megaloom {

// For a bundle, which ships this source beside the bytes: so they need no version.

/// The same manifest always gives the same bytes.
std::string to_bytes(Manifest manifest);
Manifest manifest_from(std::string_view bytes);

}  // namespace megaloom
