#include "gui/timeline/timeline_pane.h"

#include <QEvent>
#include <QLabel>
#include <QMouseEvent>
#include <QPainter>

#include "gui/support/layouts.h"
#include "gui/support/text.h"
#include "gui/timeline/descriptions.h"
#include "gui/timeline/paint.h"
#include "profiler/timeline/fold.h"

namespace megaloom::gui {
namespace {

class Legend : public QLabel {
 public:
  Legend(TimelineView& view, const TimelinePane::RoleClicked& role_clicked) : view_(view) {
    setObjectName("legend");
    setTextFormat(Qt::RichText);
    setWordWrap(true);
    setMinimumWidth(1);
    setContentsMargins(6, 2, 6, 3);
    setBackgroundRole(QPalette::Base);
    setAutoFillBackground(true);
    connect(&view, &TimelineView::restyled, this, &Legend::refresh);
    connect(this, &QLabel::linkActivated, this, [this, role_clicked](const QString& role) {
      role_clicked(to_qt(view_.frame().timeline().analysis.roles.at(role.toUInt()).name));
    });
  }

 protected:
  void changeEvent(QEvent* event) override {
    if (event->type() == QEvent::PaletteChange) refresh();
    QLabel::changeEvent(event);
  }

 private:
  void refresh() { setText(view_.is_empty() ? "" : legend_of(view_.frame())); }

  TimelineView& view_;
};

class Minimap : public QWidget {
 public:
  explicit Minimap(TimelineView& view) : view_(view) {
    setObjectName("minimap");
    setFixedHeight(fontMetrics().height() + 12);
    setCursor(Qt::PointingHandCursor);
    setToolTip("The whole trace. Drag to move the view.");
    connect(&view, &TimelineView::moved, this, qOverload<>(&QWidget::update));
  }

 protected:
  void paintEvent(QPaintEvent* /*event*/) override {
    QPainter painter(this);
    painter.fillRect(rect(), theme().canvas);
    if (view_.is_empty()) return;
    const Frame& frame = view_.frame();
    const auto start = static_cast<double>(frame.timeline().start);
    paint_curve(painter, area(), frame.timeline().busy, {start, ns_per_pixel()}, frame.geometry.workers,
                theme().tint(theme().text, 0.3F));
    const QRectF window(area().left() + (frame.geometry.start - start) / ns_per_pixel(), area().top() - 1,
                        std::max((frame.geometry.end() - frame.geometry.start) / ns_per_pixel(), 3.0),
                        area().height() + 1);
    QColor wash = theme().accent;
    wash.setAlphaF(0.14F);
    painter.setBrush(wash);
    painter.setPen(theme().accent);
    painter.drawRect(window);
  }

  void mousePressEvent(QMouseEvent* event) override { mouseMoveEvent(event); }

  void mouseMoveEvent(QMouseEvent* event) override {
    if (view_.is_empty()) return;
    const Geometry& geometry = view_.frame().geometry;
    const double middle =
        static_cast<double>(view_.frame().timeline().start) + (event->position().x() - area().left()) * ns_per_pixel();
    view_.look_at(middle - (geometry.end() - geometry.start) / 2, geometry.ns_per_pixel);
  }

 private:
  [[nodiscard]] QRectF area() const {
    const QRectF& lanes = view_.frame().geometry.lanes;
    return {lanes.left(), 5, lanes.width(), height() - 7.0};
  }

  [[nodiscard]] double ns_per_pixel() const {
    const trace::Timeline& timeline = view_.frame().timeline();
    return static_cast<double>(timeline.end - timeline.start) / area().width();
  }

  TimelineView& view_;
};

}  // namespace

TimelinePane::TimelinePane(const char* name) {
  view_->setObjectName(name);
  lay_out(this, QBoxLayout::TopToBottom, {headline_, {view_, 1}});
}

void TimelinePane::set_shown(const Shown& shown, bool keeps_place) {
  shown_ = shown;
  const std::optional<trace::Folded> folded = is_folded_ ? trace::fold_layers(*shown.timeline) : std::nullopt;
  if (folded) {
    headline_->set(
        *shown.timeline, shown.name,
        fmt::format("{:.1f} µs a typical layer, the median of {}",
                    static_cast<double>(folded->timeline->end - folded->timeline->start) / 1e3, folded->layers));
  } else {
    headline_->set(*shown.timeline, shown.name, is_folded_ ? "Too few layers to fold" : "");
  }
  view_->set_shown({folded ? folded->timeline : shown.timeline, shown.name, shown.hues}, keeps_place);
}

void TimelinePane::set_folded(bool is_folded) {
  is_folded_ = is_folded;
  if (shown_.timeline) set_shown(Shown(shown_));
}

void TimelinePane::set_message(const QString& text) {
  shown_ = {};
  headline_->set(std::nullopt, text);
  view_->set_shown({});
}

QWidget* TimelinePane::make_legend(const RoleClicked& role_clicked) const { return new Legend(*view_, role_clicked); }

QWidget* TimelinePane::make_minimap() const { return new Minimap(*view_); }

}  // namespace megaloom::gui
