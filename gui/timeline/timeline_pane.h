#pragma once

#include "gui/support/headline.h"
#include "gui/timeline/timeline_view.h"

namespace megaloom::gui {

/// A timeline never shows without its headline, so that no picture of it can hide whether it was measured.
class TimelinePane : public QWidget {
 public:
  explicit TimelinePane(const char* name);

  void set_shown(const Shown& shown, bool keeps_place = false);
  /// In place of a trace.
  void set_message(const QString& text);
  /// Shows one typical layer of each trace that has layers.
  void set_folded(bool is_folded);
  /// Whole, even while it is folded.
  [[nodiscard]] const Shown& shown() const { return shown_; }
  [[nodiscard]] TimelineView& view() const { return *view_; }

  using RoleClicked = std::function<void(const QString& role)>;
  /// What its colours mean.
  [[nodiscard]] QWidget* make_legend(const RoleClicked& role_clicked) const;
  /// The busy SMs of the whole trace, and the part in view. Clicking or dragging moves the view.
  [[nodiscard]] QWidget* make_minimap() const;

 private:
  Shown shown_;
  bool is_folded_ = false;
  Headline* headline_ = new Headline;
  TimelineView* view_ = new TimelineView;
};

}  // namespace megaloom::gui
