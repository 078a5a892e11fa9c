#pragma once

#include "gui/timeline/frame.h"

class QPainter;

namespace megaloom::gui {

void paint_lanes(QPainter& painter, const Frame& frame);
/// The ruler, the strips and the lanes' names.
void paint_scales(QPainter& painter, const Frame& frame);
/// The critical path, the selection with its arrows, and the range.
void paint_marks(QPainter& painter, const Frame& frame);

/// Fills the area under a curve, whose top stands for `most`.
void paint_curve(QPainter& painter, const QRectF& area, const trace::Curve& curve, trace::Window window, double most,
                 const QColor& colour);

/// How much of an operator's colour its wait for weights has.
inline constexpr float kWeightsTint = 0.42F;

}  // namespace megaloom::gui
