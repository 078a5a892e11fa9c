#pragma once

#include "core/ir/plan.h"

namespace megaloom {

/// Merges events that have the same consumers and events that have the same producers, within each event tensor and
/// between them, and drops waits that others imply.
void fuse_events(Plan& plan, KnobReader& knobs);

}  // namespace megaloom
