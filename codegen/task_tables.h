#pragma once

#include "codegen/emit.h"
#include "runtime/launcher/manifest.h"

namespace megaloom {

/// Adds the launches, with the tasks, counters and gates that they run on, to a manifest that has its operators.
void add_task_tables(const Plan& plan, const TileTable& tiles, launcher::Manifest& manifest);

}  // namespace megaloom
