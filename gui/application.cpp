#include "gui/application.h"

#include <QIcon>
#include <clocale>

#include "core/version.h"

namespace megaloom::gui {

Application::Application(int& count, char** arguments) : QApplication(count, arguments) {
  setOrganizationName("megaloom");
  setApplicationName("megaloom-gui");
  setApplicationDisplayName("Megaloom");
  setApplicationVersion(version());
  setDesktopFileName("megaloom");
  setWindowIcon(QIcon(":/megaloom.svg"));
  setStyle("Fusion");               // the one style that follows a palette everywhere
  std::setlocale(LC_NUMERIC, "C");  // Qt took the user's, in which a file's "1.5" may not be a number
}

}  // namespace megaloom::gui
