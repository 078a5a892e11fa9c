#pragma once

#include "db/sqlite.h"

namespace megaloom {

/// Gives an empty file its tables, and migrates an older one if it may write. Refuses, untouched, a file of an unknown
/// version or of another program.
void require_schema(sqlite::Connection& connection, bool may_write);

/// What to select for the columns that migrations add to `studies`. An older file that is only read lacks some.
const char* added_columns(sqlite::Connection& connection);

}  // namespace megaloom
