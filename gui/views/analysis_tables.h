#pragma once

#include "gui/support/table.h"
#include "gui/timeline/frame.h"

namespace megaloom::gui {

/// A row for each of the analysis's causes. `whose` ends the first title.
void show_causes(Table& table, const Shown& shown, const char* whose);
/// A row for each of its roles, or with `by_layer` for each of its operators.
void show_operators(Table& table, const Shown& shown, const char* whose, bool by_layer);

}  // namespace megaloom::gui
