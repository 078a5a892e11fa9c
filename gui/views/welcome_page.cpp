#include "gui/views/welcome_page.h"

#include <QAction>
#include <QLabel>
#include <QPushButton>

#include "gui/support/layouts.h"

namespace megaloom::gui {

QWidget* welcome_page(std::initializer_list<QAction*> actions) {
  auto* title = new QLabel("Megaloom");
  QFont large = title->font();
  large.setPointSizeF(2.2 * QFontInfo(large).pointSizeF());
  title->setFont(large);

  auto* offers = new QWidget;
  auto* grid = new QGridLayout(offers);
  grid->setContentsMargins(0, 12, 0, 0);
  grid->setSpacing(10);
  for (QAction* action : actions) {
    auto* button = new QPushButton(action->iconText());
    button->setObjectName(action->objectName());
    button->setMinimumHeight(2 * button->fontMetrics().height());
    QObject::connect(button, &QPushButton::clicked, action, &QAction::trigger);
    auto* about = new QLabel(action->statusTip());
    about->setForegroundRole(QPalette::PlaceholderText);
    about->setWordWrap(true);
    const int row = grid->rowCount();
    grid->addWidget(button, row, 0);
    grid->addWidget(about, row, 1);
  }
  grid->setColumnStretch(1, 1);
  QWidget* middle =
      column_of({{nullptr, 2}, title, new QLabel("See where every SM's time goes."), offers, {nullptr, 3}}, {0, 4});
  middle->setMaximumWidth(92 * middle->fontMetrics().averageCharWidth());
  QWidget* page = row_of({{nullptr, 1}, {middle, 20}, {nullptr, 1}});
  page->setBackgroundRole(QPalette::Base);
  page->setAutoFillBackground(true);
  return page;
}

}  // namespace megaloom::gui
