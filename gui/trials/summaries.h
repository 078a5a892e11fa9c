#pragma once

#include "gui/support/table.h"
#include "gui/trials/plot.h"
#include "gui/trials/store.h"

namespace megaloom::gui {

/// "trial 17: 452.1 µs measured", or its verdict.
QString trial_title(const Store& store, const Trial& trial);
QString study_title(const Store::Entry& entry);
/// What sets a trial apart, and why it failed.
QString trial_details(const Trial& trial);

// Rows are indices into the store's trials, or its effects.
std::vector<Column> trial_columns(const SharedStore& store);
std::vector<Column> effect_columns(const SharedStore& store);
Plot::Data convergence_of(const SharedStore& store);
Plot::Data accuracy_of(const SharedStore& store);

}  // namespace megaloom::gui
