#pragma once

#include <QString>

class QWidget;

namespace megaloom::gui {

/// SVG if the name ends so, and otherwise PNG. Throws if it cannot be written.
void save_image(QWidget& widget, const QString& path);

}  // namespace megaloom::gui
