#pragma once

#include <QAbstractScrollArea>

#include "gui/timeline/frame.h"

namespace megaloom::gui {

/// Operators down the left, in program order. Event tensors down the right, each after its last notifier, with their
/// edge maps. Only what is in view is drawn.
class GraphView : public QAbstractScrollArea {
  Q_OBJECT

 public:
  GraphView();

  void set_shown(const Shown& shown);
  /// Scrolls to it, and stresses its edges.
  void select(std::uint32_t op);
  /// In the viewport.
  [[nodiscard]] QRectF operator_box(std::uint32_t op) const;

 Q_SIGNALS:
  void opened(const QString& operator_name);

 protected:
  void paintEvent(QPaintEvent* event) override;
  void resizeEvent(QResizeEvent* event) override;
  void mousePressEvent(QMouseEvent* event) override;
  void mouseDoubleClickEvent(QMouseEvent* event) override;

 private:
  struct Box {
    double top = 0;
    double height = 0;
  };

  [[nodiscard]] QRectF event_box(std::size_t tensor) const;
  [[nodiscard]] QRectF place(Box box, int column) const;
  void paint_operator(QPainter& painter, std::uint32_t op) const;
  void paint_event_tensor(QPainter& painter, std::size_t tensor) const;
  void paint_edges(QPainter& painter, std::size_t tensor) const;

  Shown shown_;
  std::vector<Box> operators_;
  std::vector<Box> event_tensors_;
  double height_ = 0;
  std::optional<std::uint32_t> selected_;
};

}  // namespace megaloom::gui
