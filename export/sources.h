#pragma once

#include "codegen/embedded.h"

namespace megaloom {

/// The runtime, the self-tests and the templates, as they were when Megaloom was built.
std::span<const EmbeddedFile> bundle_sources();
/// Those of nlohmann/json, so that a bundle builds with no library installed.
std::span<const EmbeddedFile> json_headers();

}  // namespace megaloom
