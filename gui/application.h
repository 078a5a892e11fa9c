#pragma once

#include <QApplication>

namespace megaloom::gui {

class Application : public QApplication {
 public:
  Application(int& count, char** arguments);
};

}  // namespace megaloom::gui
