#include "gui/views/graph_view.h"

#include <QMouseEvent>
#include <QPainter>
#include <QPainterPath>
#include <QScrollBar>

#include "core/support/text.h"
#include "gui/support/text.h"

namespace megaloom::gui {
namespace {

constexpr double kPadding = 7;
constexpr double kGap = 10;

/// The lines of a box, from the top.
class Lines {
 public:
  Lines(QPainter& painter, const QRectF& box)
      : painter_(painter), line_(box.adjusted(kPadding + 4, kPadding, -kPadding, 0)) {
    line_.setHeight(painter.fontMetrics().height());
  }

  void add(const QString& text, const QColor& colour, const QString& aside = {}) {
    const QFontMetrics metrics = painter_.fontMetrics();
    const QString left = metrics.elidedText(text, Qt::ElideMiddle, static_cast<int>(line_.width()));
    painter_.setPen(colour);
    painter_.drawText(line_, Qt::AlignVCenter, left);
    painter_.setPen(theme().faint_text);
    if (metrics.horizontalAdvance(left + "  " + aside) < line_.width())
      painter_.drawText(line_, Qt::AlignVCenter | Qt::AlignRight, aside);
    line_.translate(0, line_.height());
  }

  void add_title(const QString& text) {
    painter_.save();
    QFont bold = painter_.font();
    bold.setBold(true);
    painter_.setFont(bold);
    add(text, theme().text);
    painter_.restore();
  }

 private:
  QPainter& painter_;
  QRectF line_;
};

void paint_curved_arrow(QPainter& painter, QPointF from, QPointF to, const QPen& pen) {
  const double head = to.x() > from.x() ? -7 : 7;
  const double middle = (from.x() + to.x()) / 2;
  QPainterPath curve(from);
  curve.cubicTo(middle, from.y(), middle, to.y(), to.x() + head, to.y());
  painter.strokePath(curve, pen);
  painter.setPen(Qt::NoPen);
  painter.setBrush(pen.color());
  painter.drawPolygon(QPolygonF({to, to + QPointF(head, -3.5), to + QPointF(head, 3.5)}));
}

std::string counted(int count, const char* noun) { return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s"); }

}  // namespace

GraphView::GraphView() {
  setObjectName("graph");
  setFrameShape(NoFrame);
  verticalScrollBar()->setSingleStep(30);
  viewport()->setToolTip(
      "Task (i, j, k) reaches the events of the part in brackets. Double-click an operator to find it on the "
      "timeline.");
}

void GraphView::set_shown(const Shown& shown) {
  shown_ = shown;
  selected_.reset();
  const trace::OperatorGraph& graph = shown.timeline->graph;
  const auto height_of = [&](std::size_t lines) {
    return static_cast<double>(lines) * fontMetrics().height() + 2 * kPadding;
  };
  std::multimap<std::uint32_t, std::size_t> by_last_notifier;
  for (std::size_t tensor = 0; tensor < graph.event_tensors.size(); ++tensor) {
    const std::vector<trace::GraphEdge>& notifiers = graph.event_tensors[tensor].notifiers;
    if (!notifiers.empty()) by_last_notifier.emplace(notifiers.back().op, tensor);
  }
  operators_.clear();
  event_tensors_.assign(graph.event_tensors.size(), {});
  double left = kGap;
  double right = kGap;
  for (std::uint32_t op = 0; op < graph.tasks.size(); ++op) {
    const Box own = operators_.emplace_back(Box{std::max(left, right - height_of(3) / 2 - kGap), height_of(3)});
    left = own.top + own.height + kGap;
    for (auto [next, end] = by_last_notifier.equal_range(op); next != end; ++next) {
      const trace::EventNode& node = graph.event_tensors[next->second];
      const Box& box = event_tensors_[next->second] = {std::max(right, own.top + own.height / 2),
                                                       height_of(2 + node.notifiers.size() + node.waiters.size())};
      right = box.top + box.height + kGap;
    }
  }
  height_ = std::max(left, right);
  resizeEvent(nullptr);
  viewport()->update();
}

void GraphView::select(std::uint32_t op) {
  selected_ = op;
  if (!QRectF(viewport()->rect()).contains(operator_box(op)))
    verticalScrollBar()->setValue(static_cast<int>(operators_[op].top) - viewport()->height() / 3);
  viewport()->update();
}

QRectF GraphView::place(Box box, int column) const {
  const double width = std::min(viewport()->width() - 2 * kGap, 200.0 * fontMetrics().averageCharWidth());
  const double left = (viewport()->width() - width) / 2;
  return {left + (column == 0 ? 0 : 0.4 * width), box.top - verticalScrollBar()->value(),
          (column == 0 ? 0.31 : 0.6) * width, box.height};
}

QRectF GraphView::operator_box(std::uint32_t op) const { return place(operators_[op], 0); }
QRectF GraphView::event_box(std::size_t tensor) const { return place(event_tensors_[tensor], 1); }

void GraphView::paint_operator(QPainter& painter, std::uint32_t op) const {
  const trace::Timeline& timeline = *shown_.timeline;
  const trace::Operator& own = timeline.trace.operators[op];
  const trace::OperatorStats& stats = timeline.analysis.operators[op];
  const QRectF box = operator_box(op);
  const QColor hue = shown_.hues(own.role);
  painter.setPen(selected_ == op ? QPen(theme().text, 2) : QPen(hue));
  painter.setBrush(theme().tint(hue, 0.13F));
  painter.drawRect(box);
  painter.fillRect(QRectF(box.topLeft(), QSizeF(5, box.height())), hue);
  Lines lines(painter, box);
  lines.add_title(to_qt(own.name));
  lines.add(formatted("{} {}", own.tile, own.shape), theme().text,
            to_qt(counted(timeline.graph.tasks[op], own.dynamic ? "dynamic task" : "task")));
  lines.add(formatted("{:.2f} µs on the path, {}", stats.path_us, to_text(timeline.trace.provenance.source)),
            theme().faint_text, stats.bytes > 0 ? to_qt(human_bytes(std::llround(stats.bytes))) : "");
}

void GraphView::paint_event_tensor(QPainter& painter, std::size_t tensor) const {
  const trace::Trace& trace = shown_.timeline->trace;
  const trace::EventTensor& own = trace.event_tensors[tensor];
  const trace::EventNode& node = shown_.timeline->graph.event_tensors[tensor];
  const bool is_single = own.shape == "[]";
  const QRectF box = event_box(tensor);
  painter.setPen(theme().tint(theme().text, 0.35F));
  painter.setBrush(theme().tint(theme().text, 0.035F));
  painter.drawRoundedRect(box, 10, 10);
  Lines lines(painter, box);
  lines.add_title(to_qt(own.name));
  lines.add(formatted("{}{}, {}", own.shape.empty() || is_single ? "" : own.shape + " = ",
                      counted(node.events, "event"), own.in_data ? "in-data" : "counters"),
            theme().faint_text);
  for (const auto& [verb, edges] : {std::pair("notifies", &node.notifiers), std::pair("waits on", &node.waiters)}) {
    for (const trace::GraphEdge& edge : *edges) {
      lines.add(
          formatted("{} {} {}", trace.operators[edge.op].name, verb, edge.map.empty() || is_single ? "it" : edge.map),
          theme().text, edge.most_events > 1 ? formatted("up to {} events a task", edge.most_events) : "");
    }
  }
}

void GraphView::paint_edges(QPainter& painter, std::size_t tensor) const {
  const trace::EventNode& node = shown_.timeline->graph.event_tensors[tensor];
  const QRectF box = event_box(tensor);
  double y = box.top() + kPadding + 1.5 * fontMetrics().height();
  for (const auto* edges : {&node.notifiers, &node.waiters}) {
    for (const trace::GraphEdge& edge : *edges) {
      const bool notifies = edges == &node.notifiers;
      const QRectF op = operator_box(edge.op);
      const QPointF at_event(box.left(), y += fontMetrics().height());
      const QPointF at_op(op.right(), std::clamp(op.top() + op.height() * (notifies ? 0.72 : 0.3), -3e4, 3e4));
      if (std::max(y, at_op.y()) < 0 || std::min(y, at_op.y()) > viewport()->height() || std::abs(y) > 3e4) continue;
      const QPen pen = selected_ == edge.op ? QPen(theme().text, 2) : QPen(theme().tint(theme().text, 0.5F), 1.2);
      paint_curved_arrow(painter, notifies ? at_op : at_event, notifies ? at_event : at_op, pen);
    }
  }
}

void GraphView::paintEvent(QPaintEvent* /*event*/) {
  QPainter painter(viewport());
  painter.setRenderHint(QPainter::Antialiasing);
  painter.fillRect(viewport()->rect(), theme().canvas);
  for (std::size_t tensor = 0; tensor < event_tensors_.size(); ++tensor) {
    if (event_tensors_[tensor].height == 0) continue;
    paint_edges(painter, tensor);
    if (event_box(tensor).intersects(viewport()->rect())) paint_event_tensor(painter, tensor);
  }
  for (std::uint32_t op = 0; op < operators_.size(); ++op) {
    if (operator_box(op).intersects(viewport()->rect())) paint_operator(painter, op);
  }
}

void GraphView::resizeEvent(QResizeEvent* /*event*/) {
  verticalScrollBar()->setRange(0, static_cast<int>(std::min(height_, 1e9)) - viewport()->height());
  verticalScrollBar()->setPageStep(viewport()->height());
}

void GraphView::mousePressEvent(QMouseEvent* event) {
  selected_.reset();
  for (std::uint32_t op = 0; op < operators_.size(); ++op) {
    if (operator_box(op).contains(event->position())) selected_ = op;
  }
  viewport()->update();
}

void GraphView::mouseDoubleClickEvent(QMouseEvent* event) {
  mousePressEvent(event);
  if (selected_) Q_EMIT opened(to_qt(shown_.timeline->trace.operators[*selected_].name));
}

}  // namespace megaloom::gui
