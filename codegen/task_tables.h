#pragma once

#include "codegen/emit.h"
#include "manifest/manifest.h"

namespace megaloom {

/// Adds the launches, with the tasks, counters and gates that they run on, to a manifest that has its operators.
void add_task_tables(const Plan& plan, const TileTable& tiles, Manifest& manifest);

}  // namespace megaloom
