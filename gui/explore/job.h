#pragma once

#include <QStringList>

namespace megaloom::gui {

/// A long command that the user asked for.
struct Job {
  enum class Kind : std::uint8_t { kMeasure, kTune, kExport };

  Kind kind = Kind::kMeasure;
  QStringList arguments;
  QString output;  ///< the trace, database or folder
  int budget_seconds = 0;
};

}  // namespace megaloom::gui
