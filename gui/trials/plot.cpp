#include "gui/trials/plot.h"

#include <QMouseEvent>
#include <QPainter>
#include <QToolTip>
#include <unordered_set>

#include "gui/support/text.h"
#include "gui/support/theme.h"

namespace megaloom::gui {
namespace {

template <class Draw>
void for_each_tick(double from, double to, double most, const Draw& draw) {
  const double step = tick_step((to - from) / std::max(most, 1.5));
  for (int index = 0; index < 100; ++index) {
    const double value = (std::ceil(from / step) + index) * step;
    if (!(value <= to)) break;  // NOLINT(readability-simplify-boolean-expr): a NaN must end it
    draw(value, QString::number(value, 'f', tick_decimals(step)));
  }
}

}  // namespace

Plot::Plot(const char* name) {
  setObjectName(name);
  setMinimumSize(150, 110);
}

void Plot::set_data(Data plotted) {
  data_ = std::move(plotted);
  setAccessibleName(data_.title);
  update();
}

void Plot::set_marked(std::vector<int> rows) {
  marked_ = std::move(rows);
  update();
}

QRectF Plot::area() const {
  const int line = fontMetrics().height();
  const int left = fontMetrics().horizontalAdvance(QString::number(data_.range.bottom(), 'f', 1)) + 8;
  return rect().adjusted(left, line + 14, -12, -2 * line - 8);
}

QPointF Plot::position_of(QPointF at) const {
  const QRectF box = area();
  const QRectF& range = data_.range;
  return {box.left() + box.width() * std::clamp((at.x() - range.left()) / range.width(), 0.0, 1.0),
          box.bottom() - box.height() * std::clamp((at.y() - range.top()) / range.height(), 0.0, 1.0)};
}

const Plot::Point* Plot::point_near(QPointF position) const {
  const auto distance = [&](const Point& point) { return (position_of(point.at) - position).manhattanLength(); };
  const auto nearest = std::ranges::min_element(data_.points, {}, distance);
  return nearest != data_.points.end() && distance(*nearest) < 10 ? &*nearest : nullptr;
}

bool Plot::event(QEvent* event) {
  if (event->type() != QEvent::ToolTip) return QWidget::event(event);
  const auto* help = static_cast<QHelpEvent*>(event);
  const Point* point = point_near(help->pos());
  QToolTip::showText(help->globalPos(), plain_tooltip(point != nullptr ? data_.describe(point->row) : ""), this);
  return true;
}

void Plot::mousePressEvent(QMouseEvent* event) {
  if (const Point* point = point_near(event->position())) Q_EMIT picked(point->row);
}

void Plot::paint_axes(QPainter& painter) const {
  const QRectF box = area();
  const QRectF& range = data_.range;
  const double line = fontMetrics().height();
  const auto label = [&](const QLineF& rule, const QRectF& place, Qt::Alignment alignment, const QString& text) {
    painter.setPen(theme().grid);
    painter.drawLine(rule);
    painter.setPen(theme().faint_text);
    painter.drawText(place, static_cast<int>(alignment), text);
  };
  for_each_tick(range.top(), range.bottom(), box.height() / (1.8 * line), [&](double value, const QString& text) {
    const double y = position_of({0, value}).y();
    label({box.left(), y, box.right(), y}, {0, y - line / 2, box.left() - 5, line}, Qt::AlignRight, text);
  });
  for_each_tick(range.left(), range.right(), box.width() / (3.2 * line), [&](double value, const QString& text) {
    const double x = position_of({value, 0}).x();
    const double room = fontMetrics().horizontalAdvance(text);
    label({x, box.top(), x, box.bottom()},
          {std::min(x - room / 2, width() - room - 1), box.bottom() + 3, room + 1, line}, Qt::AlignLeft, text);
  });
  painter.drawText(QRectF(0, box.bottom() + line + 4, width(), line), Qt::AlignCenter,
                   fontMetrics().elidedText(data_.x_label, Qt::ElideRight, width()));
}

void Plot::paint_points(QPainter& painter) const {
  const QColor colour = data_.is_predicted ? theme().predicted : theme().measured;
  QColor fill = colour;
  fill.setAlphaF(0.55F);
  const double radius = data_.points.size() > 300 ? 2 : 3;
  std::unordered_set<int> taken;  // one point to a spot, however many trials there are
  for (const Point& point : data_.points) {
    const QPointF at = position_of(point.at);
    if (!taken
             .insert(static_cast<int>(at.x() / 3) << 16 | static_cast<int>(at.y() / 3) << 1 |
                     (point.has_failed ? 1 : 0))
             .second)
      continue;
    if (point.has_failed) {
      painter.setPen(QPen(theme().error, 1.5));
      painter.drawLines(
          {QLineF(at - QPointF(3, 3), at + QPointF(3, 3)), QLineF(at - QPointF(3, -3), at + QPointF(3, -3))});
      continue;
    }
    painter.setPen(data_.is_predicted ? QPen(colour) : Qt::NoPen);
    painter.setBrush(data_.is_predicted ? Qt::NoBrush : QBrush(fill));
    painter.drawEllipse(at, radius, radius);
  }
  QPolygonF line;
  for (const QPointF& at : data_.line) line << position_of(at);
  painter.setPen(QPen(theme().text, 1.4));
  painter.setBrush(Qt::NoBrush);
  painter.drawPolyline(line);
  for (const Point& point : data_.points) {
    if (std::ranges::binary_search(marked_, point.row)) painter.drawEllipse(position_of(point.at), 6, 6);
  }
}

void Plot::paintEvent(QPaintEvent* /*event*/) {
  QPainter painter(this);
  painter.fillRect(rect(), theme().canvas);
  painter.setPen(theme().text);
  painter.drawText(rect().adjusted(6, 4, 0, 0), 0, fontMetrics().elidedText(data_.title, Qt::ElideRight, width() - 8));
  if (data_.points.empty() || !data_.range.isValid()) {
    painter.setPen(theme().faint_text);
    painter.drawText(rect().adjusted(12, 24, -12, -12), Qt::AlignCenter | Qt::TextWordWrap, data_.note);
    return;
  }
  paint_axes(painter);
  painter.setRenderHint(QPainter::Antialiasing);
  paint_points(painter);
}

}  // namespace megaloom::gui
