#pragma once

#include <QAbstractScrollArea>

#include "gui/support/background.h"
#include "gui/timeline/frame.h"

namespace megaloom::gui {

/// A lane per SM. This class holds what is in view and what is selected; timeline_input.cpp has its mouse and keys.
class TimelineView : public QAbstractScrollArea {
  Q_OBJECT

 public:
  TimelineView();

  /// With `keeps_place`, a view that is zoomed in stays on the same stretch of time.
  void set_shown(Shown shown, bool keeps_place = false);
  void set_display(const Display& display);
  /// Makes the whole view at least this long, so that it can match another's.
  void set_least_extent(double ns);
  [[nodiscard]] const Frame& frame() const { return frame_; }
  [[nodiscard]] bool is_empty() const { return frame_.shown.timeline == nullptr; }
  [[nodiscard]] bool is_fitted() const { return is_fitted_; }

  /// Within the trace.
  void look_at(double start, double ns_per_pixel);
  /// Anywhere, and without a signal.
  void follow_view(double start, double ns_per_pixel);
  void fit();
  void zoom(double factor);
  void zoom_to_selection();
  void scale_lanes(double factor);

  void select(const Pick& pick);
  /// Selects it and brings it into view.
  void go_to(const trace::Span& span);
  /// To the task that held up the selection.
  void follow();
  void go_back();
  /// The next match of the filter. Returns whether there is one.
  bool find_next();
  /// Marks a cause's stretches of the critical path, and selects the longest.
  void mark(const trace::Cause& cause);
  void clear_marks();

  [[nodiscard]] Pick pick_at(QPointF position) const;

 Q_SIGNALS:
  /// The trace or its colours changed.
  void restyled();
  void moved();
  void selected();
  void range_measured(const megaloom::trace::RangeStatistics& statistics);

 protected:
  void paintEvent(QPaintEvent* event) override;
  void resizeEvent(QResizeEvent* event) override;
  void scrollContentsBy(int dx, int dy) override;
  bool viewportEvent(QEvent* event) override;
  void wheelEvent(QWheelEvent* event) override;
  void mousePressEvent(QMouseEvent* event) override;
  void mouseMoveEvent(QMouseEvent* event) override;
  void mouseReleaseEvent(QMouseEvent* event) override;
  void mouseDoubleClickEvent(QMouseEvent* event) override;
  void keyPressEvent(QKeyEvent* event) override;

 private:
  struct Drag {
    enum class Kind : std::uint8_t { kNone, kClick, kPan, kRange };
    Kind kind = Kind::kNone;
    QPointF from;
    double time = 0;  ///< under the pointer when it began
    int scroll = 0;
  };

  void lay_out_lanes();
  void apply_filter();
  [[nodiscard]] double extent() const;
  void zoom_at(double x, double factor);
  void reveal(trace::Time start, trace::Time end, int worker);
  void measure_range();

  Frame frame_;
  double least_extent_ = 0;
  double wanted_pitch_ = 0;  ///< lanes are never lower than fills the view
  bool is_fitted_ = true;
  Drag drag_;
  std::vector<Pick> trail_;
  Background filtering_;
  Background measuring_;
};

}  // namespace megaloom::gui
