#pragma once

#include <QLabel>

namespace megaloom::gui {

class TimelineView;

/// What a timeline's colours mean.
class Legend : public QLabel {
  Q_OBJECT

 public:
  explicit Legend(TimelineView& view);

 Q_SIGNALS:
  void role_clicked(const QString& role);

 protected:
  void changeEvent(QEvent* event) override;

 private:
  void refresh();

  TimelineView& view_;
};

}  // namespace megaloom::gui
