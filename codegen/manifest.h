#pragma once

#include "core/ir/plan.h"
#include "runtime/launcher/manifest.h"

namespace megaloom {

/// The plan as the launcher needs it: tables and offsets.
launcher::Manifest make_manifest(const Plan& plan);

}  // namespace megaloom
