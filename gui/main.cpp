#include <QCommandLineParser>
#include <QTimer>
#include <csignal>

#include "core/support/error.h"
#include "core/support/files.h"
#include "core/support/log.h"
#include "core/support/outputs.h"
#include "gui/application.h"
#include "gui/main_window.h"

namespace {

using namespace megaloom;

int fail(Failure failure, const QString& why) {
  notice("error: " + why.toStdString());
  return static_cast<int>(failure);
}

/// Qt chatters about harmless things, and aborts when it cannot reach a display.
void filter_qt_messages(QtMsgType type, const QMessageLogContext& /*context*/, const QString& text) {
  if (type == QtFatalMsg && text.contains("platform plugin")) {
    std::_Exit(
        fail(Failure::kEnvironment, "no display can be opened; set DISPLAY, or see why with QT_DEBUG_PLUGINS=1"));
  }
  if (type == QtFatalMsg || type == QtCriticalMsg) notice(text.toStdString());
}

/// Once the file has opened and the panels have had their answers.
void take_screenshot(gui::MainWindow& window, const QString& image) {
  if (window.is_busy() || window.is_advising())
    return QTimer::singleShot(50, &window, [&window, image] { take_screenshot(window, image); });
  try {
    QApplication::processEvents();
    gui::save_image(window, image);
    QApplication::exit(0);
  } catch (const Error& error) {
    QApplication::exit(fail(error.failure(), error.what()));
  }
}

int run(const QCommandLineParser& parser) {
  const QStringList files = parser.positionalArguments();
  if (files.size() > 1) return fail(Failure::kInput, "give one file; see --help");
  const QString image = parser.value("screenshot");
  check_outputs({image.toStdString()}, {files.value(0).toStdString()});
  gui::MainWindow window;
  if (parser.isSet("screenshot")) {
    if (image.isEmpty()) return fail(Failure::kInput, "--screenshot names no file");
    if (QApplication::platformName() == "offscreen") window.resize(1600, 1000);
    // At once: the event loop might yet take the screenshot, whose success would replace this status.
    QObject::connect(&window, &gui::MainWindow::open_failed,
                     [](const QString& why) { std::_Exit(fail(Failure::kInput, why)); });
    QTimer::singleShot(0, &window, [&] { take_screenshot(window, image); });
  }
  window.show();
  if (!files.empty()) window.open(files.front());
  return QApplication::exec();
}

}  // namespace

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);
  const bool needs_no_display = std::any_of(argv + 1, argv + argc, [](std::string_view word) {
    return word.starts_with("--screenshot") || word == "--help" || word == "-h" || word == "--version" || word == "-v";
  });
  if (needs_no_display && !environment("DISPLAY") && !environment("WAYLAND_DISPLAY"))
    setenv("QT_QPA_PLATFORM", "offscreen", 0);
  if (!environment("QT_DEBUG_PLUGINS")) qInstallMessageHandler(filter_qt_messages);
  const gui::Application application(argc, argv);

  QCommandLineParser parser;
  parser.setApplicationDescription("The Megaloom workbench: per-SM timelines, trials and knobs.");
  parser.addPositionalArgument(
      "FILE", "A trace, a database of trials, a graph file, or a model's folder or config.json.", "[FILE]");
  parser.addOption({"screenshot", "Save a picture of the window, and exit.", "PNG"});
  parser.addOption({{"h", "help"}, "Print this help."});
  parser.addVersionOption();
  if (!parser.parse(QApplication::arguments())) return fail(Failure::kInput, parser.errorText() + " See --help.");
  if (parser.isSet("help")) parser.showHelp();
  if (parser.isSet("version")) parser.showVersion();
  // Without waiting for readers, which may be stuck on a locked or distant file.
  try {
    std::_Exit(run(parser));
  } catch (const Error& error) {
    std::_Exit(fail(error.failure(), error.what()));
  }
}
