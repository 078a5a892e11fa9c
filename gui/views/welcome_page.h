#pragma once

#include <QWidget>

class QAction;

namespace megaloom::gui {

/// What the window offers while nothing is open: a button for each action, with its status tip beside it.
QWidget* welcome_page(std::initializer_list<QAction*> actions);

}  // namespace megaloom::gui
