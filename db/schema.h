#pragma once

#include "db/sqlite.h"

namespace megaloom {

/// The version that this build writes.
int schema_version();

/// Brings a new or older file to today's schema. Refuses, untouched, a newer one or another program's.
void migrate(sqlite::Connection& connection, bool in_place);

}  // namespace megaloom
