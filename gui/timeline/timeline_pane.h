#pragma once

#include "gui/timeline/timeline_view.h"

class QLabel;

namespace megaloom::gui {

class Headline;

/// A timeline never shows without its headline, so that no picture of it can hide whether it was measured.
class TimelinePane : public QWidget {
  Q_OBJECT

 public:
  struct Parts {
    bool minimap = true;
    bool legend = true;
  };
  TimelinePane(const char* name, Parts parts);

  void set_shown(const Shown& shown, bool keeps_place = false);
  void set_display(const Display& display);
  /// In place of a trace.
  void set_message(const QString& text);
  [[nodiscard]] TimelineView& view() const { return *view_; }

 Q_SIGNALS:
  void role_clicked(const QString& role);

 protected:
  void changeEvent(QEvent* event) override;

 private:
  void update_legend();

  Headline* headline_;
  TimelineView* view_;
  QLabel* legend_;
};

}  // namespace megaloom::gui
