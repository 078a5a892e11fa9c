#pragma once

#include "gui/timeline/timeline_view.h"

namespace megaloom::gui {

class Headline;

/// A timeline never shows without its headline, so that no picture of it can hide whether it was measured.
class TimelinePane : public QWidget {
 public:
  explicit TimelinePane(const char* name);

  void set_shown(const Shown& shown, bool keeps_place = false);
  /// In place of a trace.
  void set_message(const QString& text);
  [[nodiscard]] TimelineView& view() const { return *view_; }

 private:
  Headline* headline_;
  TimelineView* view_;
};

}  // namespace megaloom::gui
