#include "gui/timeline/timeline_view.h"

#include <QPainter>
#include <QScrollBar>
#include <cmath>

#include "gui/timeline/paint.h"

namespace megaloom::gui {
namespace {

constexpr double kFinestNsPerPixel = 0.25;
constexpr double kTallestLane = 48;

QFont small_font(QFont font) {
  if (font.pointSizeF() > 0) font.setPointSizeF(font.pointSizeF() * 0.92);
  return font;
}

}  // namespace

TimelineView::TimelineView() {
  setFrameShape(NoFrame);
  setFocusPolicy(Qt::WheelFocus);
  setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
  setAccessibleName("Timeline");
  viewport()->setAttribute(Qt::WA_OpaquePaintEvent);
}

void TimelineView::set_shown(Shown shown, bool keeps_place) {
  keeps_place = keeps_place && !is_empty() && !is_fitted_;
  const double offset = keeps_place ? frame_.geometry.start - static_cast<double>(frame_.timeline().start) : 0;
  frame_ = {std::move(shown), frame_.display, frame_.geometry};
  trail_.clear();
  drag_ = {};
  measuring_.cancel();
  apply_filter();
  lay_out_lanes();
  if (keeps_place && !is_empty()) {
    look_at(static_cast<double>(frame_.timeline().start) + offset, frame_.geometry.ns_per_pixel);
  } else {
    fit();
  }
  Q_EMIT restyled();
  Q_EMIT selected();
}

void TimelineView::set_display(const Display& display) {
  if (std::exchange(frame_.display, display).filter != display.filter) apply_filter();
  lay_out_lanes();
  Q_EMIT restyled();
}

void TimelineView::set_least_extent(double ns) {
  if (std::exchange(least_extent_, ns) != ns) fit();
}

void TimelineView::apply_filter() {
  filtering_.cancel();
  if (is_empty() || frame_.display.filter.empty()) return frame_.filtered.reset();
  filtering_.run(
      [timeline = frame_.shown.timeline, text = frame_.display.filter] {
        return std::make_shared<const trace::Emphasis>(
            timeline->emphasize(trace::matching_operators(timeline->trace, text)));
      },
      [this](std::shared_ptr<const trace::Emphasis> emphasis) {
        frame_.filtered = std::move(emphasis);
        viewport()->update();
      });
}

void TimelineView::lay_out_lanes() {
  Geometry& geometry = frame_.geometry;
  const QFontMetrics metrics(small_font(font()));
  const double left = metrics.horizontalAdvance(
                          !is_empty() && frame_.timeline().trace.provenance.ranks > 1 ? "R0 SM 000" : "busy SMs") +
                      12;
  const double width = std::max(viewport()->width() - left - 4, 1.0);
  const double strip = viewport()->height() < 300 ? 0 : std::clamp(viewport()->height() / 20, metrics.height() + 4, 36);
  geometry.ruler = {left, 0, width, metrics.height() + 6.0};
  double top = geometry.ruler.bottom();
  for (QRectF& area : geometry.strips) {
    area = {left, top, width, strip};
    top += strip > 0 ? strip + 3 : 0;
  }
  geometry.lanes = {left, top, width, std::max(viewport()->height() - top, 1.0)};
  geometry.workers = is_empty() ? 1 : frame_.timeline().trace.workers;
  geometry.loaders = frame_.display.loaders;
  const double fitted = geometry.lanes.height() / geometry.workers;
  geometry.pitch = std::clamp(std::max(fitted, wanted_pitch_), geometry.loaders ? 5.0 : 1.0, kTallestLane);
  verticalScrollBar()->setRange(
      0, static_cast<int>(std::lround(geometry.pitch * geometry.workers - geometry.lanes.height())));
  verticalScrollBar()->setPageStep(static_cast<int>(geometry.lanes.height()));
  verticalScrollBar()->setSingleStep(20);
  geometry.scroll = std::max(verticalScrollBar()->value(), 0);
  viewport()->update();
}

double TimelineView::extent() const {
  return std::max(static_cast<double>(frame_.timeline().end - frame_.timeline().start), least_extent_);
}

void TimelineView::look_at(double start, double ns_per_pixel) {
  if (is_empty()) return;
  const double width = frame_.geometry.lanes.width();
  const auto first = static_cast<double>(frame_.timeline().start);
  ns_per_pixel = std::min(std::max(ns_per_pixel, kFinestNsPerPixel), extent() / width);
  follow_view(std::max(std::min(start, first + extent() - ns_per_pixel * width), first), ns_per_pixel);
  Q_EMIT moved();
}

void TimelineView::follow_view(double start, double ns_per_pixel) {
  frame_.geometry.start = start;
  frame_.geometry.ns_per_pixel = ns_per_pixel;
  is_fitted_ = ns_per_pixel * frame_.geometry.lanes.width() > 0.999 * extent();
  viewport()->update();
}

void TimelineView::fit() { look_at(0, INFINITY); }

void TimelineView::zoom(double factor) {
  const QPointF pointer = viewport()->mapFromGlobal(QCursor::pos());
  zoom_at(frame_.geometry.lanes.contains(pointer) ? pointer.x() : frame_.geometry.lanes.center().x(), factor);
}

void TimelineView::zoom_at(double x, double factor) {
  const Geometry& geometry = frame_.geometry;
  const double ns_per_pixel = std::max(geometry.ns_per_pixel / factor, kFinestNsPerPixel);
  look_at(geometry.time_at(x) - (x - geometry.lanes.left()) * ns_per_pixel, ns_per_pixel);
}

void TimelineView::zoom_to_selection() {
  const trace::Phase& phase = frame_.selection.phase;
  if (!frame_.range && frame_.selection.span == nullptr) return fit();
  const auto [start, end] = frame_.range.value_or(std::pair(phase.start, phase.end));
  const double margin = static_cast<double>(end - start) * (frame_.range ? 0.05 : 2);
  look_at(static_cast<double>(start) - margin,
          (static_cast<double>(end - start) + 2 * margin) / frame_.geometry.lanes.width());
}

void TimelineView::scale_lanes(double factor) {
  const Geometry& geometry = frame_.geometry;
  const QPointF pointer = viewport()->mapFromGlobal(QCursor::pos());
  const double y = geometry.lanes.contains(pointer) ? pointer.y() : geometry.lanes.top();
  const double lane = geometry.lane_at(y);
  wanted_pitch_ = geometry.pitch * factor;
  lay_out_lanes();
  verticalScrollBar()->setValue(static_cast<int>(lane * geometry.pitch - (y - geometry.lanes.top())));
}

Pick TimelineView::pick_at(QPointF position) const {
  const Geometry& geometry = frame_.geometry;
  if (is_empty() || !geometry.lanes.contains(position)) return {};
  const double lane = geometry.lane_at(position.y());
  const auto worker = static_cast<int>(lane);
  if (worker >= geometry.workers) return {};
  const auto track =
      geometry.loaders && lane - worker > Geometry::kTilesShare ? trace::Track::kLoader : trace::Track::kTiles;
  const trace::Timeline& timeline = frame_.timeline();
  const auto time = static_cast<trace::Time>(geometry.time_at(position.x()));
  for (const auto& [span, phase] : timeline.lanes(track).between(worker, time, time + 1)) {
    const bool is_work =
        track == trace::Track::kTiles && (phase.state == trace::State::kCompute || phase.end == span->end());
    return is_work ? Pick::task(*span) : Pick{span, phase, worker, track};
  }
  const std::size_t step = timeline.step_at(time);
  const std::span<const trace::Span> spans = timeline.step_spans[step];
  if (track == trace::Track::kLoader || spans.empty() || time < timeline.trace.steps[step].start ||
      time >= timeline.trace.steps[step].end)
    return {};
  const auto own = std::ranges::equal_range(spans, static_cast<std::uint32_t>(worker), {}, &trace::Span::worker);
  return {&*std::ranges::max_element(spans, {}, &trace::Span::end),
          {trace::State::kIdle, own.empty() ? timeline.trace.steps[step].start : own.back().end(),
           timeline.trace.steps[step].end},
          worker};
}

void TimelineView::select(const Pick& pick) {
  frame_.selection = {pick};
  if (pick.span != nullptr && !pick.is_idle())
    frame_.selection.neighbours = trace::neighbours(frame_.timeline(), *pick.span);
  frame_.range.reset();
  measuring_.cancel();
  viewport()->update();
  Q_EMIT selected();
}

void TimelineView::reveal(trace::Time start, trace::Time end, int worker) {
  const Geometry& geometry = frame_.geometry;
  const double width = geometry.lanes.width();
  const auto length = static_cast<double>(end - start);
  const double pixels = length / geometry.ns_per_pixel;
  const double ns_per_pixel =
      pixels < 12 || pixels > width ? std::max(length, 1e3) * 12 / width : geometry.ns_per_pixel;
  if (ns_per_pixel != geometry.ns_per_pixel || geometry.x_of(start) < geometry.lanes.left() ||
      geometry.x_of(end) > geometry.lanes.right()) {
    look_at(static_cast<double>(start) + (length - ns_per_pixel * width) / 2, ns_per_pixel);
  }
  if (const QRectF lane = geometry.lane(worker);
      lane.top() < geometry.lanes.top() || lane.bottom() > geometry.lanes.bottom()) {
    verticalScrollBar()->setValue(static_cast<int>(worker * geometry.pitch - geometry.lanes.height() / 2));
  }
}

void TimelineView::go_to(const trace::Span& span) {
  if (frame_.selection.span != nullptr) trail_.push_back(frame_.selection);
  reveal(span.ready(), span.end(), static_cast<int>(span.worker));
  select(Pick::task(span));
}

void TimelineView::follow() {
  if (const trace::Span* holder = frame_.selection.holder()) go_to(*holder);
}

void TimelineView::go_back() {
  if (trail_.empty()) return;
  const Pick pick = trail_.back();
  trail_.pop_back();
  reveal(pick.phase.start, pick.phase.end, pick.worker);
  select(pick);
}

bool TimelineView::find_next() {
  const trace::Span* found =
      is_empty() ? nullptr : trace::find_next(frame_.timeline(), frame_.display.filter, frame_.selection.span);
  if (found != nullptr) go_to(*found);
  return found != nullptr;
}

void TimelineView::mark(const trace::Cause& cause) {
  frame_.cause = cause;
  const trace::Segment* longest = nullptr;
  for (const trace::Segment& segment : frame_.timeline().critical_paths) {
    if (segment.end <= frame_.timeline().start || segment.start >= frame_.timeline().end) continue;
    const bool is_longer = longest == nullptr || segment.end - segment.start > longest->end - longest->start;
    if (is_longer && trace::is_part_of(frame_.timeline().trace, segment, cause)) longest = &segment;
  }
  if (longest == nullptr) return select({});
  const auto worker = static_cast<int>(longest->span->worker);
  reveal(longest->start, longest->end, worker);
  // The path holds only the end of a wait: from its producer's signal on.
  const std::vector<trace::LaneIndex::Hit> hits =
      frame_.timeline().tiles.between(worker, longest->end - 1, longest->end);
  const bool is_gap = !hits.empty() && hits[0].span == longest->span && hits[0].phase.state != trace::State::kCompute;
  select(is_gap ? Pick{longest->span, hits[0].phase, worker} : Pick::task(*longest->span));
}

void TimelineView::clear_marks() {
  frame_.cause.reset();
  select({});
}

void TimelineView::measure_range() {
  const auto [start, end] = frame_.range.value_or(std::pair(0, 0));
  if (start == end) return select({});
  measuring_.run([timeline = frame_.shown.timeline, from = start,
                  to = end] { return trace::range_statistics(*timeline, from, to); },
                 [this](const trace::RangeStatistics& statistics) { Q_EMIT range_measured(statistics); });
}

void TimelineView::paintEvent(QPaintEvent* /*event*/) {
  QPainter painter(viewport());
  // The lanes cover their own pixels, which are most of them.
  const QRect covered = is_empty() ? QRect() : frame_.geometry.lanes.toRect().adjusted(1, 1, -1, -1);
  for (const QRect& rest : QRegion(viewport()->rect()) - covered) painter.fillRect(rest, theme().canvas);
  if (is_empty()) return;
  painter.setFont(small_font(font()));
  paint_lanes(painter, frame_);
  paint_scales(painter, frame_);
  paint_marks(painter, frame_);
}

void TimelineView::resizeEvent(QResizeEvent* /*event*/) {
  const double length = frame_.geometry.end() - frame_.geometry.start;
  lay_out_lanes();
  look_at(frame_.geometry.start, is_fitted_ ? INFINITY : length / frame_.geometry.lanes.width());
}

void TimelineView::scrollContentsBy(int /*dx*/, int /*dy*/) {
  frame_.geometry.scroll = std::max(verticalScrollBar()->value(), 0);
  viewport()->update();
}

}  // namespace megaloom::gui
