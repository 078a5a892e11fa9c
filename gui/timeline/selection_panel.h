#pragma once

#include <QPointer>
#include <QPushButton>
#include <QTextBrowser>
#include <QWidget>

#include "gui/support/layouts.h"
#include "gui/timeline/timeline_view.h"

namespace megaloom::gui {

/// Describes what was last selected in any of some timelines.
class SelectionPanel : public QWidget {
 public:
  SelectionPanel();

  void listen_to(TimelineView& view);
  void describe(TimelineView& view);

 protected:
  void changeEvent(QEvent* event) override;

 private:
  void refresh();

  QPointer<TimelineView> view_;
  std::optional<trace::RangeStatistics> range_;
  QTextBrowser* text_ = named<QTextBrowser>("selection");
  QPushButton* follow_ = named<QPushButton>("follow");
  QWidget* buttons_;
};

}  // namespace megaloom::gui
