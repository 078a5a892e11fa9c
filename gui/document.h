#pragma once

#include <variant>

#include "gui/explore/candidate.h"
#include "gui/trials/store.h"

namespace megaloom::gui {

inline constexpr const char* kSamplePath = ":/sample.trace";

/// A trace, a database, or a model to explore.
using Document = std::variant<SharedTimeline, SharedStore, Candidate>;

/// Tells them apart by their first bytes, whatever their names. Throws with a line for the user.
Document read_document(const QString& path);

}  // namespace megaloom::gui
