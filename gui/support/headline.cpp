#include "gui/support/headline.h"

#include <QPainter>

#include "gui/support/text.h"
#include "gui/support/theme.h"

namespace megaloom::gui {

Headline::Headline() {
  setObjectName("headline");
  setFixedHeight(fontMetrics().height() + 12);
}

void Headline::set(std::optional<Source> source, const QString& text) {
  source_ = source;
  text_ = text;
  setAccessibleName(source ? QString(to_text(*source)).toUpper() + " " + text : text);
  setToolTip(plain_tooltip(accessibleName()));
  update();
}

void Headline::set(const trace::Timeline& timeline, const QString& name, const std::string& remark) {
  const trace::Trace& trace = timeline.trace;
  const trace::Provenance& origin = trace.provenance;
  // A narrow view cuts off the end, so what tells two timelines apart comes early.
  const QString time =
      formatted("{}{:.1f} µs {}, floor {:.1f}", remark.empty() ? "" : remark + "  ·  ", timeline.analysis.span_us,
                trace.steps.size() > 1 ? fmt::format("mean of {} steps", trace.steps.size()) : "a step",
                timeline.analysis.floor_us);
  std::string step =
      fmt::format("{}, {}  ·  {}", origin.workload, trace::describe_step(trace), trace::describe_gpus(origin));
  if (trace.dropped > 0) step += fmt::format("  ·  {} tasks were not recorded", trace.dropped);
  set(origin.source, time + "  ·  " + name + "  ·  " + to_qt(step));
}

void Headline::paintEvent(QPaintEvent* /*event*/) {
  QPainter painter(this);
  painter.setRenderHint(QPainter::Antialiasing);
  painter.fillRect(rect(), source_ == Source::kPredicted ? theme().tint(theme().predicted, 0.12F) : theme().canvas);
  QRectF rest = rect().adjusted(6, 3, -6, -3);
  if (const std::optional<Source> source = source_) {
    const bool is_measured = source == Source::kMeasured;
    const QString word = QString(to_text(*source)).toUpper();
    QFont bold = font();
    bold.setBold(true);
    const QRectF badge(rest.topLeft() + QPointF(0.5, 0.5),
                       QSizeF(QFontMetrics(bold).horizontalAdvance(word) + 14, rest.height() - 1));
    painter.setPen(QPen(theme().of(*source), 1, is_measured ? Qt::SolidLine : Qt::DashLine));
    painter.setBrush(is_measured ? QBrush(theme().measured) : Qt::NoBrush);
    painter.drawRoundedRect(badge, 3, 3);
    painter.setFont(bold);
    painter.setPen(is_measured ? theme().canvas : theme().predicted);
    painter.drawText(badge, Qt::AlignCenter, word);
    rest.setLeft(badge.right() + 8);
  }
  painter.setFont(font());
  painter.setPen(theme().text);
  painter.drawText(rest, Qt::AlignVCenter,
                   fontMetrics().elidedText(text_, Qt::ElideRight, static_cast<int>(rest.width())));
}

}  // namespace megaloom::gui
