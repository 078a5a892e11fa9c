#pragma once

#include "gui/support/table.h"
#include "gui/timeline/frame.h"

namespace megaloom::gui {

/// A row for each of the analysis's roles, or with `by_layer` for each of its operators. `whose` ends the first title.
void show_operators(Table& table, const Shown& shown, const char* whose, bool by_layer);

}  // namespace megaloom::gui
