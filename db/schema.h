#pragma once

#include "db/sqlite.h"

namespace megaloom {

/// Gives an empty file its tables. Refuses, untouched, a file of another version or of another program.
void require_schema(sqlite::Connection& connection, bool may_write);

}  // namespace megaloom
