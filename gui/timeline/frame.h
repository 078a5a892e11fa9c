#pragma once

#include <QRectF>
#include <memory>

#include "gui/support/theme.h"
#include "profiler/timeline/queries.h"

namespace megaloom::gui {

using SharedTimeline = std::shared_ptr<const trace::Timeline>;

/// A trace on show.
struct Shown {
  SharedTimeline timeline;
  QString name;
  RoleHues hues;
};

enum class ColourBy : std::uint8_t { kOperator, kLayer, kState };

/// The choices that all timelines share.
struct Display {
  ColourBy colour_by = ColourBy::kOperator;
  bool loaders = false;
  bool critical_path = false;
  std::string filter;
};

/// A task, or one of its waits. In an idle lane it is the task that ends the step.
struct Pick {
  const trace::Span* span = nullptr;
  trace::Phase phase{};
  int worker = 0;
  trace::Track track = trace::Track::kTiles;

  static Pick task(const trace::Span& span) {
    return {&span, {trace::State::kCompute, span.picked_up, span.end()}, static_cast<int>(span.worker)};
  }
  [[nodiscard]] bool is_gap() const { return track == trace::Track::kTiles && phase.state != trace::State::kCompute; }
  [[nodiscard]] bool is_idle() const { return phase.state == trace::State::kIdle; }
};

struct Selection : Pick {
  trace::Neighbours neighbours;

  /// Where following it leads, if anywhere.
  [[nodiscard]] const trace::Span* holder() const {
    if (is_idle()) return span;
    return neighbours.blocker ? neighbours.blocker->producer : nullptr;
  }
};

/// Where things lie, in logical pixels.
struct Geometry {
  static constexpr double kTilesShare = 0.62;  ///< of an SM's height, when its loader shows

  QRectF ruler;
  std::array<QRectF, 2> strips;  ///< empty in a low view
  QRectF lanes;
  double start = 0;
  double ns_per_pixel = 1;
  double pitch = 1;  ///< from one SM to the next
  double scroll = 0;
  int workers = 0;
  bool loaders = false;

  [[nodiscard]] double end() const { return time_at(lanes.right()); }
  [[nodiscard]] double time_at(double x) const { return start + (x - lanes.left()) * ns_per_pixel; }
  /// Far-off times are pulled in, since QPainter overflows on them.
  [[nodiscard]] double x_of(trace::Time time) const {
    return lanes.left() + std::clamp((static_cast<double>(time) - start) / ns_per_pixel, -3e4, 3e4);
  }
  /// The whole part is the worker, which may not exist.
  [[nodiscard]] double lane_at(double y) const { return (y - lanes.top() + scroll) / pitch; }
  [[nodiscard]] int first_worker() const { return static_cast<int>(lane_at(lanes.top())); }
  [[nodiscard]] int end_worker() const { return std::min(static_cast<int>(lane_at(lanes.bottom())) + 1, workers); }

  [[nodiscard]] QRectF lane(int worker, trace::Track track = trace::Track::kTiles) const {
    const double tiles = loaders ? pitch * kTilesShare : pitch;
    const double top = lanes.top() + worker * pitch - scroll;
    if (track == trace::Track::kTiles) return {lanes.left(), top, lanes.width(), tiles};
    return {lanes.left(), top + tiles, lanes.width(), pitch - tiles};
  }
  [[nodiscard]] QRectF box(int worker, trace::Time from, trace::Time to,
                           trace::Track track = trace::Track::kTiles) const {
    const QRectF row = lane(worker, track);
    return {x_of(from), row.top(), x_of(to) - x_of(from), row.height()};
  }
};

/// All that a picture of a timeline depends on.
struct Frame {
  Shown shown;
  Display display;
  Geometry geometry;
  std::shared_ptr<const trace::Emphasis> filtered;  ///< none until the filter has been applied
  Selection selection;
  std::optional<std::pair<trace::Time, trace::Time>> range;
  std::optional<trace::Cause> cause;  ///< whose stretches of the critical path are marked

  [[nodiscard]] const trace::Timeline& timeline() const { return *shown.timeline; }
  [[nodiscard]] const trace::Emphasis& emphasis() const { return filtered ? *filtered : timeline().everything; }
};

}  // namespace megaloom::gui
