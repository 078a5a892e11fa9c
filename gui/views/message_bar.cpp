#include "gui/views/message_bar.h"

#include <QLabel>
#include <QToolButton>

#include "gui/support/layouts.h"
#include "gui/support/text.h"

namespace megaloom::gui {

MessageBar::MessageBar() : label_(plain_label()) {
  auto* dismiss = new QToolButton;
  dismiss->setText("Dismiss");
  label_->setObjectName("message");
  setFrameShape(StyledPanel);
  lay_out(this, QBoxLayout::LeftToRight, {{label_, 1}, dismiss}, {5, 8});
  connect(dismiss, &QToolButton::clicked, this, &QWidget::hide);
  hide();
}

void MessageBar::inform(const QString& text) {
  label_->setForegroundRole(QPalette::WindowText);
  label_->setText(text);
  show();
}

void MessageBar::complain(const QString& text) {
  inform(text);
  label_->setForegroundRole(QPalette::BrightText);
}

}  // namespace megaloom::gui
