#pragma once

#include "codegen/embedded.h"

namespace megaloom {

/// The launcher, the C interface and the templates, as they were when Megaloom was built.
std::span<const EmbeddedFile> bundle_sources();

}  // namespace megaloom
