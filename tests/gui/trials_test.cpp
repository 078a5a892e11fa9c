#include <QClipboard>
#include <QSpinBox>

#include "gui/trials/plot.h"
#include "tests/gui/workbench.h"

namespace megaloom::test {
namespace {

struct Sweep : Workbench {
  Sweep() { open(fixture("sweeps/qwen3-0.6b-h200.db")); }
};

TEST_F(Sweep, IsListedFilteredAndPlotted) {
  EXPECT_EQ(rows("trials"), 640);
  EXPECT_EQ(cell("trials", 15, 1), "winner");
  EXPECT_EQ(cell("effects", 0, 0), "page_kb=32");
  click_row("effects", 0);
  EXPECT_EQ(rows("trials"), 320);
  enter(part<QLineEdit>("trial filter"), "page_kb=16 attention.splits=1");
  EXPECT_EQ(rows("trials"), 64);
  enter(part<QLineEdit>("trial filter"), "");

  auto& convergence = part<gui::Plot>("convergence");
  EXPECT_NEAR(convergence.plotted().line.back().y(), 491.9, 0.05);
  EXPECT_EQ(part<gui::Plot>("accuracy").plotted().points.size(), 640U);
  QTest::mouseClick(&convergence, Qt::LeftButton, {},
                    convergence.position_of(convergence.plotted().points[15].at).toPoint());
  EXPECT_EQ(part<gui::Table>("trials").selected_rows(), std::vector{15});
  QTest::keyClick(&part<gui::Table>("trials"), Qt::Key_C, Qt::ControlModifier);
  EXPECT_TRUE(contains(QApplication::clipboard()->text().toStdString(), "µs measured"));
  EXPECT_TRUE(contains(QApplication::clipboard()->text().toStdString(), "16,\"winner\",491.9,\"page_kb=32\""));
}

TEST_F(Sweep, TwoTrialsAreComparedOnAlignedTimelines) {
  click_row("trials", 3);
  click_row("trials", 12, Qt::ControlModifier);
  click("compare trials");
  ASSERT_TRUE(eventually([&] { return contains(label("comparison"), "Timelines, predicted"); }));
  EXPECT_TRUE(contains(label("comparison"), "Trials, measured: 502.7 → 541.9 µs (+7.8%)"));
  EXPECT_TRUE(contains(headline("timeline B"), "PREDICTED"));
  ASSERT_EQ(rows("knob differences"), 2);  // a counter brings a knob of its own
  EXPECT_EQ(
      cell("knob differences", 1, 0) + " " + cell("knob differences", 1, 1) + " " + cell("knob differences", 1, 2),
      "o.signal data counter");
  EXPECT_EQ(title("causes", 0), "Cause of B");
  EXPECT_GT(std::stod(cell("operator differences", 0, 3)), 0);

  const gui::Frame& first = view("timeline A").frame();
  const gui::Frame& second = view("timeline B").frame();
  EXPECT_DOUBLE_EQ(first.geometry.ns_per_pixel, second.geometry.ns_per_pixel);
  EXPECT_GE(first.geometry.end() + 1, static_cast<double>(second.timeline().end));
  enter(part<QLineEdit>("search"), "layers.20.qkv");
  EXPECT_LT(second.geometry.ns_per_pixel, 100);
  const auto x_of_operator = [](const gui::Frame& frame) {
    return frame.geometry.x_of(trace::start_of(frame.timeline(), "layers.20.qkv", 0).value_or(0));
  };
  EXPECT_NEAR(x_of_operator(first), x_of_operator(second), 1);
  EXPECT_GT(second.geometry.start, first.geometry.start + 1000);
}

TEST_F(Sweep, ATrialOpensWithItsKnobs) {
  click_row("trials", 14);
  click("show trial");
  settle();
  EXPECT_TRUE(view().isVisible());
  EXPECT_TRUE(contains(headline(), "PREDICTED"));
  EXPECT_TRUE(contains(headline(), " attention.splits=1"));
  EXPECT_TRUE(contains(headline(), "context 512  ·  H200"));
  EXPECT_EQ(part<QComboBox>("pages_in_flight").currentText(), "2") << "the default when it was stored";
}

TEST_F(Workbench, FailedTrialsShowTheirVerdictsAndTheWinnerItsTrace) {
  record([](Trial& trial) {
    if (trial.changes == Knobs{{"qkv.placement", "spread"}})
      trial = {trial.knobs, Verdict::kHang, "SM 3 gave up", {}, trial.changes};
  });
  json_of(tune({"--search", "exhaustive"}));
  open(database);
  EXPECT_TRUE(contains(headline(), "PREDICTED"));
  EXPECT_TRUE(part<gui::Plot>("accuracy").plotted().points.empty());
  part<QComboBox>("verdict").setCurrentText("failed");
  ASSERT_EQ(rows("trials"), 1);
  EXPECT_EQ(cell("trials", 0, 1), "hang");
  EXPECT_TRUE(contains(cell("trials", 0, 3), "SM 3 gave up"));
}

TEST_F(Workbench, AGrowingDatabaseKeepsTheSelection) {
  Database writer(database);
  const StudyId study = writer.open_study({"graph", 1, 128}, {"model", model}).id;
  const auto add = [&](int pages, double time) {
    const Knobs knobs = {{"ring_pages", std::to_string(pages)}};
    writer.add(study, {{knobs, Verdict::kOk, "", {time}, knobs}});
  };
  add(2, 100);
  open(database);
  part<gui::Table>("trials").sortByColumn(2, Qt::AscendingOrder);
  click_row("trials", 0);
  add(3, 9);
  ASSERT_TRUE(eventually([&] { return rows("trials") == 2; }));
  EXPECT_EQ(cell("trials", 0, 2), "9.0");
  EXPECT_EQ(part<gui::Table>("trials").selected_rows(), std::vector{0});
}

TEST_F(Workbench, AnotherStudyBringsItsShapeToEveryView) {
  Database writer(database);
  for (const int batch : {1, 2, 4}) {
    const Origin origin = {"model", model};
    const StudyId study = writer.open_study({"graph", batch, 128}, origin).id;
    writer.add(study, {{{}, Verdict::kOk, "", {100}}});
    if (batch == 1) continue;
    json_of(
        {"profile", model, "--target", "h100", "--batch", std::to_string(batch), "--no-advice", "-o", folder / "step"});
    writer.set_winner(study, {{}, 100, 1, read_file(folder / "step").value_or("")}, origin, true);
  }
  open(database);
  EXPECT_EQ(part<QSpinBox>("batch").value(), 4);
  QTest::keyClick(&part<QComboBox>("study"), Qt::Key_Up);
  settle();
  EXPECT_EQ(part<QSpinBox>("batch").value(), 2);
  EXPECT_TRUE(contains(headline(), "batch 2"));
  EXPECT_GT(rows("causes"), 0);
  QTest::keyClick(&part<QComboBox>("study"), Qt::Key_Up);
  settle();
  EXPECT_EQ(rows("causes"), 0) << "it has no winner, and the last one's causes are not its own";
  click("Measure");
  EXPECT_FALSE(contains(part<QPlainTextEdit>("command").toPlainText().toStdString(), "--batch"));
}

}  // namespace
}  // namespace megaloom::test
