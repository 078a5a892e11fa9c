#pragma once

#include "core/ir/plan.h"
#include "manifest/manifest.h"

namespace megaloom {

/// The plan as the launcher needs it: tables and offsets.
Manifest make_manifest(const Plan& plan);

}  // namespace megaloom
