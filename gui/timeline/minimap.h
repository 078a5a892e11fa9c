#pragma once

#include <QWidget>

namespace megaloom::gui {

class TimelineView;

/// The busy SMs of the whole trace, and the part in view. Clicking or dragging moves the view.
class Minimap : public QWidget {
 public:
  explicit Minimap(TimelineView& view);

 protected:
  void paintEvent(QPaintEvent* event) override;
  void mousePressEvent(QMouseEvent* event) override;
  void mouseMoveEvent(QMouseEvent* event) override;

 private:
  [[nodiscard]] QRectF area() const;
  [[nodiscard]] double ns_per_pixel() const;

  TimelineView& view_;
};

}  // namespace megaloom::gui
