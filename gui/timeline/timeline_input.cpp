#include <QApplication>
#include <QMouseEvent>
#include <QScrollBar>
#include <QToolTip>
#include <cmath>

#include "gui/timeline/descriptions.h"
#include "gui/timeline/timeline_view.h"

namespace megaloom::gui {

bool TimelineView::viewportEvent(QEvent* event) {
  if (event->type() == QEvent::NativeGesture) {
    const auto* gesture = static_cast<QNativeGestureEvent*>(event);
    if (gesture->gestureType() == Qt::ZoomNativeGesture) zoom_at(gesture->position().x(), 1 + gesture->value());
  }
  if (event->type() != QEvent::ToolTip || is_empty()) return QAbstractScrollArea::viewportEvent(event);
  const auto* help = static_cast<QHelpEvent*>(event);
  const Pick pick = pick_at(help->pos());
  const bool is_on_strip = (frame_.geometry.strips[0] | frame_.geometry.strips[1]).contains(help->pos());
  const QString text = is_on_strip ? strips_tooltip(frame_, help->x()) : pick_tooltip(frame_.timeline(), pick);
  QToolTip::showText(help->globalPos(), text, viewport(), QRect(help->pos() - QPoint(2, 1), QSize(5, 3)));
  return true;
}

void TimelineView::wheelEvent(QWheelEvent* event) {
  const QPoint turn = event->angleDelta();
  const Geometry& geometry = frame_.geometry;
  const double factor = std::pow(1.25, turn.y() / 120.0);
  if (event->modifiers() & Qt::ControlModifier) {
    scale_lanes(factor);
  } else if (event->modifiers() & Qt::ShiftModifier || event->position().x() < geometry.lanes.left()) {
    verticalScrollBar()->setValue(verticalScrollBar()->value() - (turn.x() + turn.y()) / 2);
  } else if (std::abs(turn.x()) > std::abs(turn.y())) {
    look_at(geometry.start - turn.x() * geometry.ns_per_pixel, geometry.ns_per_pixel);
  } else {
    zoom_at(event->position().x(), factor);
  }
}

void TimelineView::mousePressEvent(QMouseEvent* event) {
  if (event->button() == Qt::BackButton) return go_back();
  if (is_empty() || event->button() != Qt::LeftButton) return;
  const bool is_range = event->modifiers() & Qt::ShiftModifier || event->position().y() < frame_.geometry.lanes.top();
  drag_ = {is_range ? Drag::Kind::kRange : Drag::Kind::kClick, event->position(),
           frame_.geometry.time_at(event->position().x()), verticalScrollBar()->value()};
  if (is_range) select({});
}

void TimelineView::mouseMoveEvent(QMouseEvent* event) {
  const Geometry& geometry = frame_.geometry;
  const QPointF moved_by = event->position() - drag_.from;
  if (drag_.kind == Drag::Kind::kClick && moved_by.manhattanLength() >= QApplication::startDragDistance()) {
    drag_.kind = Drag::Kind::kPan;
    viewport()->setCursor(Qt::ClosedHandCursor);
  }
  if (drag_.kind == Drag::Kind::kPan) {
    look_at(drag_.time - (event->position().x() - geometry.lanes.left()) * geometry.ns_per_pixel,
            geometry.ns_per_pixel);
    verticalScrollBar()->setValue(drag_.scroll - static_cast<int>(moved_by.y()));
  } else if (drag_.kind == Drag::Kind::kRange) {
    const auto within = [&](double time) {
      return std::clamp<trace::Time>(std::llround(time), frame_.timeline().start, frame_.timeline().end);
    };
    frame_.range = std::minmax({within(drag_.time), within(geometry.time_at(event->position().x()))});
    viewport()->update();
  }
}

void TimelineView::mouseReleaseEvent(QMouseEvent* event) {
  if (event->button() != Qt::LeftButton) return;
  viewport()->unsetCursor();
  const Drag drag = std::exchange(drag_, {});
  if (drag.kind == Drag::Kind::kRange) measure_range();
  if (drag.kind != Drag::Kind::kClick) return;
  frame_.cause.reset();
  select(pick_at(drag.from));
}

void TimelineView::mouseDoubleClickEvent(QMouseEvent* event) {
  if (event->button() != Qt::LeftButton) return;
  select(pick_at(event->position()));
  if (frame_.selection.is_gap()) return follow();
  zoom_to_selection();
}

void TimelineView::keyPressEvent(QKeyEvent* event) {
  if (is_empty() || event->modifiers() & (Qt::ControlModifier | Qt::AltModifier)) return event->ignore();
  const Geometry& geometry = frame_.geometry;
  const double stride = (geometry.end() - geometry.start) / 12;
  switch (event->key()) {
    case Qt::Key_W: return zoom(1.25);
    case Qt::Key_S: return zoom(0.8);
    case Qt::Key_A:
    case Qt::Key_Left: return look_at(geometry.start - stride, geometry.ns_per_pixel);
    case Qt::Key_D:
    case Qt::Key_Right: return look_at(geometry.start + stride, geometry.ns_per_pixel);
    case Qt::Key_F: return zoom_to_selection();
    case Qt::Key_Home: return fit();
    case Qt::Key_Return:
    case Qt::Key_Enter: return follow();
    case Qt::Key_Backspace: return go_back();
    case Qt::Key_Escape: return clear_marks();
    default: QAbstractScrollArea::keyPressEvent(event);
  }
}

}  // namespace megaloom::gui
