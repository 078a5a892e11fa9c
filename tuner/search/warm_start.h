#pragma once

#include "db/database.h"
#include "tuner/search/search.h"

namespace megaloom {

/// From the few studies on the same device, with the same source, that are nearest in batch, context and floor.
WarmStart warm_start(Database& database, const StoredStudy& study, double floor_us);

}  // namespace megaloom
