// Opens ten million spans in the real window, and holds it to its limits of frame time, latency and memory.

#include <fmt/core.h>
#include <sys/resource.h>

#include <QAction>
#include <QComboBox>
#include <QElapsedTimer>
#include <QLineEdit>
#include <QThread>

#include "core/support/files.h"
#include "core/support/process.h"
#include "core/support/statistics.h"

#include "gui/application.h"
#include "gui/main_window.h"
#include "gui/timeline/timeline_view.h"

namespace {

using namespace megaloom;

double milliseconds(const std::function<void()>& work) {
  QElapsedTimer timer;
  timer.start();
  work();
  return static_cast<double>(timer.nsecsElapsed()) / 1e6;
}

/// Returns the longest that the window was busy meanwhile.
double wait_until(const std::function<bool()>& holds) {
  double longest = 0;
  for (const QDeadlineTimer limit(120'000); !holds() && !limit.hasExpired(); QThread::msleep(1)) {
    longest = std::max(longest, milliseconds([] { QApplication::processEvents(); }));
  }
  return holds() ? longest : INFINITY;
}

/// Over all zooms, from the whole trace to a nanosecond a pixel: the slowest, each by its median over five places.
double slowest_frame(gui::TimelineView& view) {
  view.fit();
  QApplication::processEvents();
  const gui::Geometry whole = view.frame().geometry;
  std::map<int, std::vector<double>> times;
  // A zoom's frames lie far apart in time, so that one pause of the machine cannot slow them all.
  for (const double place : {0.1, 0.3, 0.5, 0.7, 0.9}) {
    for (int level = 0; whole.ns_per_pixel / std::pow(1.5, level) > 1; ++level) {
      times[level].push_back(milliseconds([&] {
        view.look_at(whole.start + place * (whole.end() - whole.start), whole.ns_per_pixel / std::pow(1.5, level));
        view.parentWidget()->parentWidget()->repaint();
      }));
    }
  }
  double slowest = 0;
  for (const auto& [level, own] : times) slowest = std::max(slowest, median(own));
  return slowest;
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  const TemporaryFolder folder;
  setenv("XDG_CONFIG_HOME", (folder / "config").c_str(), 1);
  setenv("QT_QPA_PLATFORM", "offscreen", 0);
  const gui::Application application(argc, argv);
  run_process({QApplication::applicationDirPath().toStdString() + "/megaloom-trace-benchmark", folder / "large.trace",
               "10000000"});
  bool passes = true;
  const auto report = [&](const char* what, double value, const char* unit, double limit) {
    fmt::print("{:56} {:7.1f} {} (limit {})\n", what, value, unit, limit);
    passes = passes && value < limit;
  };

  gui::MainWindow window;
  window.resize(1920, 1080);
  window.show();
  auto& view = *window.findChild<gui::TimelineView*>("timeline");
  const auto settle = [&] { return wait_until([&] { return !window.is_busy(); }); };
  const auto trigger = [&](const char* action) { window.findChild<QAction*>(action)->trigger(); };

  trigger("predict");
  settle();
  std::vector<double> edits;
  for (const char* pages : {"3", "4", "5", "6", "7"}) {
    auto& knob = *window.findChild<QComboBox*>("ring_pages");
    knob.setCurrentText(pages);
    edits.push_back(milliseconds([&] {
      Q_EMIT knob.activated(0);
      settle();
      window.repaint();
    }));
    passes = passes && view.frame().timeline().trace.knobs.at("ring_pages") == pages;
  }
  report("from a knob edit on Llama-3.2-1B to its timeline", median(edits), "ms", 1000);

  double stall = 0;
  report("opening 10 million spans", milliseconds([&] {
           stall = milliseconds([&] { window.open((folder / "large.trace").c_str()); });
           stall = std::max(stall, settle());
         }),
         "ms", 20'000);
  report("the window's longest pause meanwhile", stall, "ms", 250);
  const trace::Trace& trace = view.frame().timeline().trace;
  passes = passes && trace.spans.size() >= 10'000'000 && view.frame().geometry.end_worker() == 132;

  report("slowest frame, 132 lanes", slowest_frame(view), "ms", 33);
  trigger("critical path");
  trigger("loaders");
  window.findChild<QLineEdit*>("search")->setText("layers.1");
  wait_until([&] { return view.frame().filtered != nullptr; });
  view.go_to(trace.spans[trace.spans.size() / 2]);
  report("with loaders, critical path, a filter and a selection", slowest_frame(view), "ms", 33);
  window.findChild<QLineEdit*>("search")->clear();
  view.scale_lanes(5);
  report("with tall lanes and their tasks' names", slowest_frame(view), "ms", 33);

  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  report("peak memory", static_cast<double>(usage.ru_maxrss) * 1024 / 1e6, "MB", 1000);
  return passes ? 0 : 1;
}
