#pragma once

#include <QFrame>

class QLabel;

namespace megaloom::gui {

/// Says what went wrong or is under way, without taking the keyboard as a dialog would.
class MessageBar : public QFrame {
 public:
  MessageBar();

  void inform(const QString& text);
  void complain(const QString& text);

 private:
  QLabel* label_;
};

}  // namespace megaloom::gui
