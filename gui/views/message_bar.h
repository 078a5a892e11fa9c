#pragma once

#include <QFrame>
#include <QLabel>
#include <QToolButton>

#include "gui/support/layouts.h"

namespace megaloom::gui {

/// Says what went wrong or is under way, without taking the keyboard as a dialog would.
class MessageBar : public QFrame {
 public:
  MessageBar() {
    auto* dismiss = new QToolButton;
    dismiss->setText("Dismiss");
    setFrameShape(StyledPanel);
    lay_out(this, QBoxLayout::LeftToRight, {{label_, 1}, dismiss}, {5, 8});
    connect(dismiss, &QToolButton::clicked, this, &QWidget::hide);
    hide();
  }

  void inform(const QString& text) {
    label_->setForegroundRole(QPalette::WindowText);
    label_->setText(text);
    show();
  }

  void complain(const QString& text) {
    inform(text);
    label_->setForegroundRole(QPalette::BrightText);
  }

 private:
  QLabel* label_ = plain_label("message");
};

}  // namespace megaloom::gui
