#include <QHeaderView>
#include <QPainter>
#include <QScrollBar>
#include <QSvgRenderer>
#include <QToolTip>

#include "gui/views/graph_view.h"
#include "profiler/trace/file.h"
#include "tests/gui/workbench.h"
#include "tests/support/traces.h"

namespace megaloom::test {
namespace {

using trace::Span;

struct Sample : Workbench {
  Sample() { open_sample(); }

  [[nodiscard]] const gui::Frame& frame() const { return view().frame(); }
  [[nodiscard]] const trace::Trace& trace() const { return frame().timeline().trace; }
  [[nodiscard]] const Span& span_named(const std::string& name) const {
    return *std::ranges::find(trace().spans, name, [&](const Span& span) { return trace().task_name(span.task); });
  }
  void zoom_around(const Span& span) const { view().look_at(static_cast<double>(span.picked_up) - 8000, 20); }
  void wheel(QPointF at, int turn, Qt::KeyboardModifiers modifiers = {}) const {
    QWheelEvent event(at, at, {}, {0, turn}, {}, modifiers, Qt::NoScrollPhase, false);
    QApplication::sendEvent(view().viewport(), &event);
  }
  void drag(QPoint from, QPoint to) const {
    QTest::mousePress(view().viewport(), Qt::LeftButton, {}, from);
    QTest::mouseMove(view().viewport(), to);
    QTest::mouseRelease(view().viewport(), Qt::LeftButton, {}, to);
  }
};

double mean_lightness(const QImage& picture) {
  return qGray(picture.scaled(1, 1, Qt::IgnoreAspectRatio, Qt::SmoothTransformation).pixel(0, 0));
}

TEST_F(Workbench, WithNoFileOffersTheMeasuredSample) {
  click("sample");
  settle();
  EXPECT_TRUE(view().isVisible());
  EXPECT_TRUE(contains(headline(), "MEASURED 458.6 µs"));
  EXPECT_EQ(cell("causes", 0, 0), "attention -> o: hop");
  EXPECT_TRUE(contains(title("causes", 1), "measured"));
}

TEST_F(Sample, AGapNamesItsEventAndLeadsToTheProducer) {
  const Span& waiter = span_named("layers.5.o(4)");
  const Span* last = nullptr;
  for (const Span& span : trace().spans) {
    const bool feeds = std::ranges::find_first_of(trace().notifies(span.task), trace().waits(waiter.task)) !=
                       trace().notifies(span.task).end();
    if (feeds && (last == nullptr || span.picked_up + span.finished > last->picked_up + last->finished)) last = &span;
  }
  zoom_around(waiter);
  QTest::mouseClick(view().viewport(), Qt::LeftButton, {}, point_at(waiter.worker, waiter.picked_up, waiter.ready()));
  EXPECT_TRUE(contains(selection_text(), "for an event"));
  EXPECT_TRUE(contains(selection_text(), "layers.5.attention"));
  EXPECT_TRUE(contains(selection_text(), trace().task_name(last->task)));

  click("follow");
  EXPECT_EQ(frame().selection.span, last);
  EXPECT_TRUE(frame().geometry.lanes.contains(point_at(last->worker, last->ready(), last->end())));
  QTest::keyClick(&view(), Qt::Key_Return);
  EXPECT_EQ(trace().operator_of(*frame().selection.span).name, "layers.5.qkv");
  click("back");
  click("back");
  EXPECT_EQ(frame().selection.span, &waiter);
  EXPECT_TRUE(frame().selection.is_gap());
}

TEST_F(Sample, ATaskShowsItsTileTimesBytesEventsAndArrows) {
  const Span& task = span_named("layers.3.gate_up(7)");
  zoom_around(task);
  const QImage plain = lanes_picture();
  const QPoint point = point_at(task.worker, task.ready() + task.weight_wait, task.picked_up + task.finished);
  QTest::mouseClick(view().viewport(), Qt::LeftButton, {}, point);
  for (const char* text : {"layers.3.gate_up(7)", "measured", "linear", "compute 544 ns", " kB", "waits on",
                           "layers.3.o(", "layers.3.down("}) {
    EXPECT_TRUE(contains(selection_text(), text));
  }
  const Span& producer = *frame().selection.holder();
  const QPoint on_arrow =
      (point_at(producer.worker, producer.picked_up + producer.finished, producer.picked_up + producer.finished) +
       point_at(task.worker, task.ready(), task.ready())) /
          2 -
      frame().geometry.lanes.topLeft().toPoint();
  const QRect around(on_arrow - QPoint(2, 2), QSize(5, 5));
  EXPECT_LT(mean_lightness(lanes_picture().copy(around)), mean_lightness(plain.copy(around)) - 20);

  QHelpEvent hover(QEvent::ToolTip, point, view().viewport()->mapToGlobal(point));
  QApplication::sendEvent(view().viewport(), &hover);
  EXPECT_TRUE(contains(QToolTip::text().toStdString(), "layers.3.gate_up(7)"));
}

TEST_F(Sample, AnIdleLaneLeadsToTheTaskThatEndsTheStep) {
  const trace::Time end = frame().timeline().end;
  view().look_at(static_cast<double>(end) - 2000, 2);
  const Span& last = *std::ranges::max_element(trace().spans, {}, &Span::end);
  QTest::mouseClick(view().viewport(), Qt::LeftButton, {},
                    point_at(static_cast<int>(last.worker + 40) % 132, end - 200, end - 100));
  EXPECT_TRUE(contains(selection_text(), "had nothing left"));
  click("follow");
  EXPECT_EQ(frame().selection.span, &last);
}

TEST_F(Sample, ZoomsAtThePointerAndMovesByDragKeysAndMinimap) {
  const gui::Geometry& geometry = frame().geometry;
  const gui::Geometry whole = geometry;
  const double time = geometry.time_at(700);
  wheel({700, 200}, 1200);
  EXPECT_NEAR(geometry.ns_per_pixel, whole.ns_per_pixel / std::pow(1.25, 10), 1e-6);
  EXPECT_NEAR(geometry.time_at(700), time, 1);
  drag({700, 200}, {500, 200});
  EXPECT_NEAR(geometry.time_at(500), time, 1);
  EXPECT_EQ(frame().selection.span, nullptr);

  const gui::Geometry before = geometry;
  QTest::keyClick(&view(), Qt::Key_D);
  EXPECT_GT(geometry.start, before.start);
  QTest::keyClick(&view(), Qt::Key_A);
  EXPECT_NEAR(geometry.start, before.start, 1);
  QTest::keyClick(&view(), Qt::Key_W);
  EXPECT_LT(geometry.ns_per_pixel, before.ns_per_pixel);
  QTest::keyClick(&view(), Qt::Key_S);
  QTest::mouseClick(&part<QWidget>("minimap"), Qt::LeftButton, {}, {300, 10});
  EXPECT_NEAR((geometry.start + geometry.end()) / 2, whole.time_at(300), 1);

  wheel({700, 200}, 1200, Qt::ControlModifier);
  EXPECT_GT(view().verticalScrollBar()->maximum(), 0);
  wheel({700, 200}, -120'000);
  EXPECT_NEAR(geometry.end(), whole.end(), 1);
}

TEST_F(Sample, ARangeHasStatistics) {
  drag({static_cast<int>(frame().geometry.lanes.left()) - 5, 8}, {view().width() + 50, 8});
  ASSERT_TRUE(eventually([&] { return contains(selection_text(), "A range of 458.6 µs"); }));
  EXPECT_TRUE(contains(selection_text(), "compute 13.9%, events 63.4%"));
}

TEST_F(Sample, SearchDimsTheOthersAndFindsATask) {
  const double before = mean_lightness(lanes_picture());
  enter(part<QLineEdit>("search"), "Attention");
  EXPECT_TRUE(contains(selection_text(), "layers.0.attention("));
  QTest::keyClick(&part<QLineEdit>("search"), Qt::Key_Return);
  EXPECT_TRUE(contains(selection_text(), "layers.1.attention("));
  view().clear_marks();
  view().fit();
  EXPECT_TRUE(eventually([&] { return mean_lightness(lanes_picture()) > before + 40; }));

  enter(part<QLineEdit>("search"), "layers.3.qkv(17)");
  EXPECT_EQ(frame().selection.span, &span_named("layers.3.qkv(17)"));
  enter(part<QLineEdit>("search"), "nothing");
  EXPECT_TRUE(contains(label("message"), "No operator or task matches"));
}

TEST_F(Sample, EachChoiceOfDisplayChangesThePicture) {
  std::vector<QImage> pictures = {lanes_picture()};
  const auto expect_new = [&](const char* choice) {
    EXPECT_EQ(std::ranges::count(pictures, lanes_picture()), 0) << choice;
    pictures.push_back(lanes_picture());
  };
  for (const char* choice : {"layer", "stall cause"}) {
    QTest::keyClick(&part<QComboBox>("colour"), Qt::Key_Down);
    expect_new(choice);
  }
  for (const char* action : {"critical path", "loaders", "Dark"}) {
    part<QAction>(action).trigger();
    QApplication::processEvents();
    expect_new(action);
  }
  EXPECT_LT(mean_lightness(pictures.back()), mean_lightness(pictures.front()) - 40);
}

TEST_F(Sample, CausesOperatorsAndTheGraphLeadToTheTimeline) {
  click_row("causes", 2);
  EXPECT_EQ(cell("causes", 2, 0), "o -> gate_up: hop");
  EXPECT_EQ(frame().selection.span, &span_named("layers.0.gate_up(54)"));

  show_tab("Operators");
  part<gui::Table>("operators").sortByColumn(1, Qt::DescendingOrder);
  EXPECT_EQ(cell("operators", 0, 0), "attention");
  click_row("operators", 0);
  EXPECT_EQ(frame().display.filter, "attention");
  click("by layer");
  EXPECT_EQ(rows("operators"), std::ssize(trace().operators));

  show_tab("Graph");
  auto& graph = part<gui::GraphView>("graph");
  graph.select(7);
  QTest::mouseDClick(graph.viewport(), Qt::LeftButton, {}, graph.operator_box(7).center().toPoint());
  EXPECT_TRUE(view().isVisible());
  EXPECT_EQ(trace().tasks[frame().selection.span->task].op, 7U);
}

TEST_F(Sample, ExportsPngAndSvgThatLookAlike) {
  for (const char* name : {"view.png", "view.svg"}) window.export_image((folder / name).c_str());
  const QImage png((folder / "view.png").c_str());
  const std::string svg = read_file(folder / "view.svg").value_or("");
  EXPECT_TRUE(svg.find(">MEASURED<") != std::string::npos && svg.find("base64") == std::string::npos);
  QImage drawn(png.size(), QImage::Format_RGB32);
  QPainter painter(&drawn);
  QSvgRenderer(QByteArray::fromStdString(svg)).render(&painter);
  EXPECT_NEAR(mean_lightness(drawn), mean_lightness(png), 4);
  EXPECT_LT(mean_lightness(png), 230);

  window.export_image((folder / "no such folder/view.png").c_str());
  EXPECT_TRUE(contains(label("message"), "no such folder"));
}

// Thousands of tasks share each pixel. One SM computes all the time, and the other a quarter of it.
TEST_F(Workbench, ZoomedOutIdleTimeIsStillVisible) {
  trace::Trace trace = predicted_trace();
  trace.workers = 2;
  trace.steps.clear();
  trace.spans.clear();
  std::vector<Span> spans;
  for (int index = 0; index < 400'000; ++index) {
    const std::int32_t length = index % 2 == 0 ? 100 : 25;
    spans.push_back({.picked_up = index / 2 * 100, .worker = index % 2U, .finished = length, .signalled = length});
  }
  trace.add_step(spans, 0);
  trace::save(trace, folder / "dense.trace");
  open(folder / "dense.trace");
  const QImage picture = view().viewport()->grab().toImage();
  const auto ink = [&](int worker) {
    return 255 - qGray(picture.pixel(QPoint(500, static_cast<int>(view().frame().geometry.lane(worker).top()) + 3)));
  };
  EXPECT_GT(ink(0), 60);
  EXPECT_NEAR(ink(1), ink(0) / 4.0, 2);
}

TEST_F(Sample, FoldsIntoOneTypicalLayerWhileTheTablesKeepTheStep) {
  const std::string first_cause = cell("causes", 0, 1);
  part<QAction>("fold").trigger();
  EXPECT_TRUE(contains(headline(), "µs a typical layer, the median of 27"));
  const gui::Geometry& geometry = view().frame().geometry;
  EXPECT_NEAR(geometry.end() - geometry.start, (458.6 - 94.0 - 4.5 - 3.6) * 1e3 / 28, 300)
      << "less head, embed and sample";
  EXPECT_EQ(cell("causes", 0, 1), first_cause);
  click_row("causes", 1);
  EXPECT_TRUE(contains(selection_text(), "layers.14.attention"));
  part<QAction>("fold").trigger();
  EXPECT_NEAR(geometry.end() - geometry.start, 458'600, 100);
}

}  // namespace
}  // namespace megaloom::test
