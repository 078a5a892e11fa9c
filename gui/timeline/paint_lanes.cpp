#include <QImage>
#include <QPaintEngine>
#include <QPainter>
#include <cmath>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "core/support/parallel.h"
#include "gui/support/text.h"
#include "gui/timeline/paint.h"

namespace megaloom::gui {
namespace {

using trace::State;
using trace::Track;

constexpr float kDimmed = 0.14F;

QColor colour_of(const Frame& frame, const trace::Operator& op) {
  if (frame.display.colour_by == ColourBy::kOperator) return frame.shown.hues(op.role);
  if (frame.display.colour_by == ColourBy::kState) return theme().states[0];
  const std::optional<int> layer = trace::layer_of(op);
  return layer ? theme().hues.at(*layer % 7) : theme().faint_text;
}

/// Turns cells into pixels. Each state covers its share of a pixel, so idle time shows as pallor at any zoom.
class Shader {
 public:
  Shader(const Frame& frame, Track track) : canvas_(channels(theme().canvas)) {
    const bool by_state = frame.display.colour_by == ColourBy::kState && track == Track::kTiles;
    const std::vector<trace::Operator>& operators = frame.timeline().trace.operators;
    inks_.resize(std::max<std::size_t>(operators.size(), 1));
    for (std::size_t op = 0; op < operators.size(); ++op) {
      const Channels own = ink(colour_of(frame, operators[op])) * (track == Track::kLoader ? 0.65F : 1.0F);
      inks_[op] = {own, ink(theme().wait), own * kWeightsTint, ink(theme().wait) * 0.4F, ink(theme().wait) * 0.4F};
      for (std::size_t state = 0; state < inks_[op].size(); ++state) {
        if (by_state) inks_[op][state] = ink(theme().states.at(state));
        if (!frame.emphasis().tiles.matches[op]) inks_[op][state] *= kDimmed;
      }
    }
  }

  void shade_work(std::span<const trace::Cell> cells, QRgb* pixels) const {
    for (const auto& [shares, vote] : cells) *pixels++ = pack(canvas_ + inks_[vote.op][0] * shares[0]);
  }

  void shade_all(std::span<const trace::Cell> cells, QRgb* pixels) const {
    for (const auto& [shares, vote] : cells) {
      const auto& inks = inks_[vote.op];
      *pixels++ = pack(canvas_ + inks[0] * shares[0] + inks[1] * shares[1] + inks[2] * shares[2] + inks[3] * shares[3] +
                       inks[4] * shares[4]);
    }
  }

 private:
  using Channels = float __attribute__((vector_size(16)));

  static Channels channels(const QColor& colour) {
    return Channels{colour.blueF(), colour.greenF(), colour.redF(), 1} * 255;
  }
  [[nodiscard]] Channels ink(const QColor& colour) const { return channels(colour) - canvas_; }

  static QRgb pack(Channels colour) {
#ifdef __SSE2__
    const __m128i whole = _mm_cvtps_epi32(colour);
    const __m128i halves = _mm_packs_epi32(whole, whole);
    return _mm_cvtsi128_si32(_mm_packus_epi16(halves, halves));
#else
    const auto byte = [&](int channel) { return qRound(std::clamp(colour[channel], 0.0F, 255.0F)); };
    return qRgb(byte(2), byte(1), byte(0));
#endif
  }

  Channels canvas_;
  std::vector<std::array<Channels, std::tuple_size_v<trace::Shares>>> inks_;  ///< by operator and state
};

QImage draw_lanes(const Frame& frame, double scale) {
  const Geometry& geometry = frame.geometry;
  QImage image((geometry.lanes.size() * scale).toSize(), QImage::Format_RGB32);
  if (image.isNull()) return image;
  image.fill(theme().canvas);
  image.setDevicePixelRatio(scale);
  auto* const pixels = reinterpret_cast<QRgb*>(image.bits());
  const auto width = static_cast<std::size_t>(image.width());
  const auto row_at = [&](double y) { return static_cast<int>(std::floor((y - geometry.lanes.top()) * scale + 0.5)); };

  const auto draw = [&](int worker, Track track, const Shader& shader) {
    thread_local std::vector<trace::Cell> cells;
    thread_local std::vector<QRgb> rows;
    const QRectF lane = geometry.lane(worker, track);
    const bool is_tall = lane.height() >= 6;
    // Thin loader lanes double a frame's lanes and show little detail, so their cells are two pixels wide.
    const std::size_t cell_pixels = track == Track::kLoader && !is_tall ? 2 : 1;
    cells.resize((width + cell_pixels - 1) / cell_pixels);
    rows.resize(2 * width);
    const trace::Emphasis& emphasis = frame.emphasis();
    frame.timeline().lanes(track).fold(
        worker, {geometry.start, geometry.ns_per_pixel / scale * static_cast<double>(cell_pixels)},
        track == Track::kTiles ? emphasis.tiles : emphasis.loaders, cells);

    const int top = row_at(lane.top());
    const int bottom = row_at(lane.bottom() - (is_tall ? 1 : 0));
    const int inset = is_tall ? (bottom - top) / 4 : 0;  // waits are thinner than work
    if (inset > 0) shader.shade_work(cells, rows.data());
    shader.shade_all(cells, &rows[width]);
    for (std::size_t x = width - 1; cell_pixels == 2 && x > 0; --x) rows[width + x] = rows[width + x / 2];
    for (int y = std::max(top, 0); y < std::min(bottom, image.height()); ++y) {
      std::copy_n(&rows[y >= top + inset && y < bottom - inset ? width : 0], width, pixels + y * width);
    }
  };
  const Shader tiles(frame, Track::kTiles);
  const Shader loaders(frame, Track::kLoader);
  const int first = geometry.first_worker();
  parallel_for(geometry.end_worker() - first, [&](std::int64_t index) {
    draw(first + static_cast<int>(index), Track::kTiles, tiles);
    if (geometry.loaders) draw(first + static_cast<int>(index), Track::kLoader, loaders);
  });
  return image;
}

/// For SVG: a rectangle for each run of a colour, over as many rows as are alike.
void draw_as_rectangles(QPainter& painter, const QPointF& corner, const QImage& image) {
  const double pixel = 1 / image.devicePixelRatio();
  const auto row = [&](int y) {
    return std::span(reinterpret_cast<const QRgb*>(image.constScanLine(y)), image.width());
  };
  std::map<QRgb, QList<QRectF>> by_colour;
  for (int top = 0, bottom = 0; top < image.height(); top = bottom) {
    while (bottom < image.height() && std::ranges::equal(row(top), row(bottom))) ++bottom;
    for (int left = 0, right = 0; left < image.width(); left = right) {
      while (right < image.width() && row(top)[right] == row(top)[left]) ++right;
      by_colour[row(top)[left]].emplace_back(corner + QPointF(left, top) * pixel,
                                             QSizeF(right - left, bottom - top) * pixel);
    }
  }
  by_colour.erase(theme().canvas.rgb());
  painter.setPen(Qt::NoPen);
  for (const auto& [colour, rectangles] : by_colour) {
    painter.setBrush(QColor(colour));
    painter.drawRects(rectangles);
  }
}

void paint_task_names(QPainter& painter, const Frame& frame) {
  constexpr int kMostNames = 400;
  constexpr double kNarrowest = 44;
  const Geometry& geometry = frame.geometry;
  const trace::Trace& trace = frame.timeline().trace;
  const QFontMetricsF metrics(painter.font());
  if (geometry.lane(0).height() < metrics.height()) return;
  int names = 0;
  for (int worker = geometry.first_worker(); worker < geometry.end_worker(); ++worker) {
    for (const auto& [span, phase] :
         frame.timeline().tiles.between(worker, std::llround(geometry.start), std::llround(geometry.end()),
                                        std::llround(kNarrowest * geometry.ns_per_pixel) + 1)) {
      if (phase.state != State::kCompute || !frame.emphasis().tiles.matches[trace.tasks[span->task].op]) continue;
      if (++names > kMostNames) return;
      const QRectF room = (geometry.box(worker, phase.start, phase.end) & geometry.lanes).adjusted(3, 0, -2, 0);
      QString name = to_qt(trace.task_name(span->task));
      if (metrics.horizontalAdvance(name) > room.width()) name = to_qt(trace.operator_of(*span).role);
      if (metrics.horizontalAdvance(name) > room.width()) continue;
      painter.setPen(qGray(colour_of(frame, trace.operator_of(*span)).rgb()) > 135 ? Qt::black : Qt::white);
      painter.drawText(QPointF(room.left(), geometry.lane(worker).center().y() + metrics.xHeight() / 2), name);
    }
  }
}

}  // namespace

void paint_lanes(QPainter& painter, const Frame& frame) {
  const QImage image = draw_lanes(frame, painter.device()->devicePixelRatio());
  if (painter.paintEngine()->type() == QPaintEngine::SVG) {
    draw_as_rectangles(painter, frame.geometry.lanes.topLeft(), image);
  } else {
    painter.drawImage(frame.geometry.lanes.topLeft(), image);
  }
  painter.save();
  painter.setClipRect(frame.geometry.lanes);
  paint_task_names(painter, frame);
  painter.restore();
}

}  // namespace megaloom::gui
