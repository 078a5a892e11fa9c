#include <sys/stat.h>

#include <QDockWidget>
#include <QMenu>
#include <QMimeData>
#include <QTextDocument>
#include <random>

#include "profiler/trace/file.h"
#include "profiler/trace/trace.h"
#include "tests/gui/workbench.h"
#include "tests/support/traces.h"

namespace megaloom::test {
namespace {

using Files = Workbench;

TEST_F(Files, ThatCannotBeOpenedGetAMessageAndLoseNothing) {
  open_sample();
  const std::string trace = trace::encode(predicted_trace());
  const std::string trials = read_file(fixture("sweeps/qwen3-0.6b-h200.db")).value_or("");
  std::string flipped = trace;
  flipped[trace.size() / 2] ^= 0x55;
  std::string newer = trace;
  newer[16] = 99;
  const std::vector<std::pair<std::string, const char*>> cases = {
      {"", "is empty"},
      {"hello", "not a Megaloom trace"},
      {trace.substr(0, trace.size() / 2), "cut off"},
      {flipped, "the trace is c"},
      {newer, "upgrade Megaloom"},
      {trials.substr(0, trials.size() / 2), "malformed"},
      {trials.substr(0, 16) + std::string(5000, 'x'), "not a database"},
      {R"({"traceEvents": []})", "Perfetto"}};
  for (const auto& [contents, why] : cases) {
    write_file(folder / "file", contents);
    open(folder / "file");
    EXPECT_TRUE(contains(label("message"), why));
    EXPECT_TRUE(read_file(folder / "file") == contents) << why;
  }
  open(folder / "missing.db");
  EXPECT_TRUE(contains(label("message"), "no such file"));
  EXPECT_FALSE(std::filesystem::exists(folder / "missing.db"));
  mkfifo((folder / "pipe").c_str(), 0600);
  open(folder / "pipe");
  EXPECT_TRUE(contains(label("message"), "not an ordinary file"));
  EXPECT_TRUE(contains(headline(), "the sample"));
}

TEST_F(Files, ThatAreReadOnlyOrOldOpenUnchanged) {
  for (const char* name : {"v2.db", "v3.db", "v4.db", "v2.trace"}) {
    const std::filesystem::path copy = folder / (std::string(name) + ".copy");
    std::filesystem::copy_file(fixture("formats") / name, copy);
    chmod(copy.c_str(), 0444);
    open(copy);
    EXPECT_EQ(label("message"), "") << name;
    EXPECT_GT(rows(std::string(name).ends_with("db") ? "trials" : "causes"), 0) << name;
    EXPECT_TRUE(read_file(copy) == read_file(fixture("formats") / name)) << name;
  }
}

TEST_F(Files, ThatAreStillBeingCopiedOpenOnceTheyAreWhole) {
  for (const char* name : {"measured.trace", "sweeps/qwen3-0.6b-h200.db"}) {
    const std::string bytes = read_file(fixture(name)).value_or("");
    write_file(folder / "arriving", bytes.substr(0, bytes.size() / 2));
    open(folder / "arriving");
    EXPECT_NE(label("message"), "");
    write_file(folder / "arriving", bytes);
    EXPECT_TRUE(eventually([&] { return label("message").empty(); })) << name;
    EXPECT_GT(rows(std::string(name).ends_with("db") ? "trials" : "causes"), 0) << name;
  }
  EXPECT_EQ(rows("trials"), 640);
}

TEST_F(Files, ThatAreLockedDoNotBlockTheWindow) {
  std::filesystem::copy_file(fixture("formats/v2.db"), database);
  sqlite::Connection locker(database, true);
  locker.script("BEGIN EXCLUSIVE");
  window.open(database.c_str());
  QTest::qWait(100);
  EXPECT_TRUE(contains(label("message"), "Opening"));
  open_sample();
  EXPECT_TRUE(contains(headline(), "the sample"));
}

// A file can be consistent and still be nonsense.
TEST_F(Files, WithOddContentsDrawWithoutHarm) {
  const trace::Trace sound = predicted_trace({}, 2);
  std::vector<trace::Trace> odd(4, sound);
  odd[0].spans.clear();
  odd[0].steps = {{5, 5}};
  odd[1] = {sound.provenance, {}, 1, {}, {}, {}, {}, {}, {{0, trace::Time{1} << 46}}};
  odd[2].workers = 1 << 16;
  odd[2].dram = {{0, 0, 1e300}, {5, 9, -1}};
  std::swap(odd[3].steps[0], odd[3].steps[1]);
  std::ranges::rotate(odd[3].spans, odd[3].spans.begin() + sound.steps[0].spans);
  for (std::mt19937 random(0); odd.size() < 12;) {
    trace::Trace trace = sound;
    for (trace::Span& span : trace.spans) {
      if (random() % 50 == 0) span.load_start = -static_cast<std::int32_t>(random() >> 2) + span.load_start;
      if (random() % 50 == 0) span.task = random() % trace.tasks.size();
    }
    odd.push_back(trace);
  }
  for (const char* action : {"critical path", "loaders", "pin"}) {
    open_sample();
    part<QAction>(action).trigger();
  }
  for (const trace::Trace& trace : odd) {
    trace::save(trace, folder / "odd.trace");
    open(folder / "odd.trace");
    ASSERT_EQ(label("message"), "");
    for (const char* tab : {"Compare", "Graph", "Timeline"}) {
      show_tab(tab);
      window.grab();
    }
    for (const double zoom : {1.0, 30.0, 1e12}) {
      view().zoom(zoom);
      QTest::mouseDClick(view().viewport(), Qt::LeftButton, {}, {400, 100});
      view().find_next();
      window.grab();
    }
  }
}

TEST_F(Files, HaveTheirNamesShownAsPlainText) {
  const std::string name = "<img src=x><b>%1&lt;{}";
  trace::Trace trace = predicted_trace();
  trace.provenance.workload = trace.provenance.argument = trace.provenance.version = name;
  trace.notices = {name};
  for (trace::Operator& op : trace.operators) op.name = op.role = op.tile = name;
  for (trace::EventTensor& events : trace.event_tensors) events.name = name;
  const std::string path = folder / "<i>R&D [*].trace";
  trace::save(trace, path);
  open(path);
  const auto as_shown = [](const QString& html) {
    QTextDocument document;
    document.setHtml(html);
    return document.toPlainText().toStdString();
  };
  EXPECT_TRUE(contains(selection_text(), "Megaloom " + name));
  const auto waits = [&](const trace::Span& span) { return trace.tasks[span.task].waits > 0 && span.compute() > 0; };
  view().go_to(*std::ranges::find_if(view().frame().timeline().trace.spans, waits));
  EXPECT_TRUE(contains(selection_text(), "tile  \n" + name));
  EXPECT_TRUE(contains(selection_text(), "waits on  \n" + name));
  EXPECT_TRUE(contains(as_shown(label("legend").c_str()), name));
  EXPECT_TRUE(contains(label("explanation"), name + ": no such file"));
  EXPECT_EQ(part<QLabel>("explanation").textFormat(), Qt::PlainText);
  EXPECT_EQ(as_shown(part<gui::Table>("operators").model()->index(0, 0).data(Qt::ToolTipRole).toString()), name);
  EXPECT_TRUE(part<QMenu>("recent").actions().front()->text().endsWith("R&&D [*].trace"));
  EXPECT_TRUE(contains(window.windowHandle()->title().toStdString(), "<i>R&D [*].trace"));
  window.export_image((folder / "view.svg").c_str());
  EXPECT_EQ(read_file(folder / "view.svg").value_or("<img").find("<img"), std::string::npos);
}

TEST_F(Files, OpenByDropAndAreRememberedWithTheLayout) {
  QMimeData dragged;
  dragged.setUrls({QUrl::fromLocalFile(fixture("measured.trace").c_str())});
  QDragEnterEvent entering({400, 300}, Qt::CopyAction, &dragged, Qt::LeftButton, {});
  QDropEvent dropping({400, 300}, Qt::CopyAction, &dragged, Qt::LeftButton, {});
  QApplication::sendEvent(&window, &entering);
  QApplication::sendEvent(&window, &dropping);
  settle();
  EXPECT_TRUE(contains(headline(), "measured.trace"));
  window.addDockWidget(Qt::RightDockWidgetArea, &part<QDockWidget>("Selection"));
  window.close();

  gui::MainWindow next;
  auto* dock = next.findChild<QDockWidget*>("Selection");
  EXPECT_EQ(next.dockWidgetArea(dock), Qt::RightDockWidgetArea);
  next.findChild<QAction*>("reset layout")->trigger();
  EXPECT_EQ(next.dockWidgetArea(dock), Qt::BottomDockWidgetArea);
  next.findChild<QMenu*>("recent")->actions().front()->trigger();
  EXPECT_TRUE(eventually([&] { return next.windowTitle() == "measured.trace"; }));
}

TEST(GuiProgram, TakesAScreenshotWithNoDisplayAndRefusesBadInput) {
  const TemporaryFolder folder;
  const auto gui = [](std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), {"env", "-u", "QT_QPA_PLATFORM", "-u", "DISPLAY", "-u", "WAYLAND_DISPLAY",
                                         "QT_SCALE_FACTOR=2", binary_folder() / "megaloom", "gui"});
    return run_process(arguments).value_or(Finished{-1});
  };
  const Finished shot = gui({fixture("measured.trace"), "--screenshot", folder / "shot.png"});
  EXPECT_EQ(shot.exit_code, 0);
  EXPECT_EQ(shot.errors, "");
  EXPECT_EQ(QImage((folder / "shot.png").c_str()).size(), QSize(3200, 2000));
  EXPECT_EQ(gui({folder / "missing", "--screenshot", folder / "other.png"}).exit_code, 2);
  EXPECT_EQ(gui({folder / "shot.png", "--screenshot", folder / "shot.png"}).exit_code, 2);
  EXPECT_EQ(gui({"--screenshot", folder / "other.png", "--colour"}).exit_code, 2);
  EXPECT_EQ(gui({}).exit_code, 6);
}

}  // namespace
}  // namespace megaloom::test
