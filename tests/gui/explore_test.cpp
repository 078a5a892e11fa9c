#include <QClipboard>
#include <QPlainTextEdit>
#include <QSpinBox>

#include "core/support/text.h"
#include "gui/explore/candidate.h"
#include "tests/gui/workbench.h"

namespace megaloom::test {
namespace {

struct Exploring : Workbench {
  void set_knob(const char* knob, const char* value) const {
    auto& box = part<QComboBox>(knob);
    if (box.isEditable()) return enter(box, value);
    for (int turn = 0; box.currentText() != value && turn < box.count(); ++turn) QTest::keyClick(&box, Qt::Key_Down);
  }
  [[nodiscard]] const Knobs& knobs() const { return view().frame().timeline().trace.knobs; }
  [[nodiscard]] std::string text(const char* name) const {
    return part<QPlainTextEdit>(name).toPlainText().toStdString();
  }
};

TEST_F(Exploring, AKnobEditShowsItsPredictedTimeline) {
  enter(part<QComboBox>("workload"), "llama-3.2-1b");
  settle();
  EXPECT_TRUE(contains(headline(), "PREDICTED"));
  const double before = view().frame().timeline().analysis.span_us;
  set_knob("ring_pages", "2");
  settle();
  EXPECT_EQ(knobs().at("ring_pages"), "2");
  EXPECT_GT(view().frame().timeline().analysis.span_us, before);
  EXPECT_TRUE(contains(label("prediction"), "µs predicted, +"));
  EXPECT_TRUE(contains(title("causes", 1), "predicted"));

  set_knob("scheduler", "dynamic");
  settle();
  EXPECT_EQ(part<QComboBox>("early_push").count(), 2);
  click("defaults");
  settle();
  EXPECT_EQ(view().frame().timeline().analysis.span_us, before);
}

TEST_F(Exploring, AnInvalidChoiceIsExplainedUnderItsKnob) {
  open(model);
  const gui::SharedTimeline before = view().frame().shown.timeline;
  set_knob("ring_pages", "99");
  settle();
  EXPECT_TRUE(contains(label("explanation"), "ring_pages cannot be '99' here; choose a whole number from 1 to"));
  EXPECT_EQ(view().frame().shown.timeline, before);
  set_knob("ring_pages", "3");
  settle();
  EXPECT_EQ(label("explanation"), "");

  enter(part<QSpinBox>("context"), "5000");
  settle();
  EXPECT_TRUE(contains(label("explanation"), "past the model's limit of 4096"));
}

TEST_F(Exploring, AnEditOfAPinnedMeasurementIsPredictedOnBothSidesFromItsCosts) {
  open_sample();
  part<QAction>("pin").trigger();
  set_knob("pages_in_flight", "1");
  settle();
  EXPECT_TRUE(contains(headline(), "PREDICTED"));
  EXPECT_TRUE(contains(label("prediction"), "µs predicted, -"));
  show_tab("Compare");
  EXPECT_TRUE(contains(headline("timeline A"), "PREDICTED"));
  EXPECT_TRUE(contains(headline("timeline B"), "B: the sample with pages_in_flight=1  ·"));
  EXPECT_TRUE(contains(label("comparison"), "A took 458.6 µs measured"));
  EXPECT_TRUE(contains(label("comparison"), "Timelines, predicted"));
  EXPECT_NEAR(view("timeline A").frame().timeline().analysis.span_us, 458.6, 15);
  for (const char* side : {"timeline A", "timeline B"})
    EXPECT_GE(view(side).frame().geometry.end() + 1, static_cast<double>(view(side).frame().timeline().end)) << side;

  click("measured costs");
  settle();
  for (const char* side : {"timeline A", "timeline B"})
    EXPECT_FALSE(gui::has_measured_costs(view(side).frame().timeline().trace)) << side;

  part<QAction>("back to stored").trigger();
  settle();
  EXPECT_TRUE(contains(headline(), "MEASURED"));
  EXPECT_EQ(part<QComboBox>("pages_in_flight").currentText(), "2");
}

TEST_F(Exploring, OneClickFollowsTheAdviceOfACause) {
  const auto advised = [&] { return eventually([&] { return contains(label("advice"), "Try signal=data first"); }); };
  open(model);
  set_knob("signal", "counter");
  settle();
  ASSERT_TRUE(advised());
  int row = 0;
  while (row < rows("causes") && cell("causes", row, 2) != "signal=data") ++row;
  ASSERT_LT(row, rows("causes"));
  const double promised = view().frame().timeline().analysis.span_us - std::stod(cell("causes", row, 3));
  auto& table = part<gui::Table>("causes");
  table.scrollTo(table.model()->index(row, 2));
  QTest::mouseClick(table.viewport(), Qt::LeftButton, {}, table.visualRect(table.model()->index(row, 2)).center());
  settle();
  EXPECT_EQ(part<QComboBox>("signal").currentText(), "data");
  EXPECT_NEAR(view().frame().timeline().analysis.span_us, promised, 0.1);

  set_knob("signal", "counter");
  settle();
  ASSERT_TRUE(advised());
  click("apply advice");
  settle();
  EXPECT_EQ(knobs().at("signal"), "data");
}

TEST_F(Exploring, AJobRunsThroughTheRemoteCommandWhichIsRemembered) {
  const QString remote = QString::fromStdString(fmt::format("touch {}; {}", shell_quoted((folder / "reached").string()),
                                                            shell_quoted((binary_folder() / "megaloom").string())));
  open(model);
  click("Tune");
  QTest::keyClicks(&part<QLineEdit>("remote"), remote);
  EXPECT_TRUE(contains(text("command"), "--device cuda"));
  part<QComboBox>("device").setCurrentIndex(1);
  part<QLineEdit>("output").setText(database.c_str());
  part<QSpinBox>("budget").setValue(3600);
  click("start");
  ASSERT_TRUE(eventually([&] { return rows("trials") >= 1; }, 200)) << text("job log");
  EXPECT_TRUE(std::filesystem::exists(folder / "reached"));
  click("cancel job");
  ASSERT_TRUE(eventually([&] { return label("job status") == "Cancelled"; }, 10));
  click("Measure");
  EXPECT_EQ(part<QLineEdit>("remote").text(), remote);
}

TEST_F(Exploring, SourceComesWithItsRegistersAndSpills) {
  open(model);
  show_tab("Source");
  ASSERT_TRUE(eventually([&] { return contains(label("resources"), "registers, 0 bytes spilled"); }, 200));
  EXPECT_TRUE(contains(text("source"), "using QkvTile = Linear<"));
}

TEST_F(Exploring, TheCommandOnShowRunsInAShell) {
  open(model);
  set_knob("page_kb", "32");
  settle();
  click("Measure");
  part<QLineEdit>("output").setText((folder / "$HOME's `x`.trace").c_str());
  click("copy");
  const std::string command = QApplication::clipboard()->text().toStdString();
  EXPECT_EQ(command, text("command"));
  const Finished words =
      run_process({"sh", "-c", R"(megaloom() { printf '%s\n' "$@"; }; )" + command}).value_or(Finished{});
  EXPECT_EQ(words.output, "profile\n" + model + "\n--set\npage_kb=32\n--device\ncuda\n--no-advice\n-o\n" +
                              (folder / "$HOME's `x`.trace").string() + "\n");
  EXPECT_EQ(gui::Candidate{"--help"}.command("inspect")[1], "./--help");

  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  click("start");
  ASSERT_TRUE(eventually([&] { return label("job status") == "Failed"; }));
  unsetenv("CUDA_VISIBLE_DEVICES");
  EXPECT_TRUE(contains(label("message"), "NVIDIA") || contains(label("message"), "CUDA"));
}

TEST_F(Exploring, APrecisionReachesThePredictionAndTheJobs) {
  open(model);
  set_knob("quantize", "int4");
  set_knob("kv cache", "fp8 KV");
  settle();
  const gui::SharedTimeline shown = view().frame().shown.timeline;
  EXPECT_TRUE(contains(shown->trace.provenance.workload, "(int4 weights, fp8 KV cache)"));
  EXPECT_EQ(gui::candidate_of(shown).precision, (Precision{"int4", "fp8"}));
  click("Tune");
  EXPECT_TRUE(contains(text("command"), "--quantize int4 --kv-cache fp8"));
}

TEST_F(Exploring, AStoredStudyBringsItsPrecision) {
  Database stored(fixture("formats/v3.db"), Database::Mode::kRead);
  const QString command = gui::candidate_of(stored.study(1), stored.trial(1)).command("inspect").join(' ');
  EXPECT_TRUE(contains(command.toStdString(), "--quantize int4 --kv-cache fp8"));
}

TEST_F(Exploring, ExportWritesABundleWithTheEditedKnobs) {
  open(model);
  enter(part<QSpinBox>("context"), "64");
  settle();
  write_file(model, tiny_config({{"max_position_embeddings", "64"}}));  // which keeps the kernels few
  set_knob("ring_pages", "5");
  settle();
  click("Export");
  part<QLineEdit>("output").setText((folder / "bundle").c_str());
  part<QComboBox>("device").setCurrentIndex(1);
  click("start");
  ASSERT_TRUE(eventually([&] { return contains(label("message"), "Exported to"); }, 200)) << text("job log");
  EXPECT_TRUE(contains(read_file(folder / "bundle/manifest.json").value_or(""), R"("ring_pages": "5")"));
  EXPECT_TRUE(contains(text("job log"), "have not run on a GPU"));
}

TEST_F(Exploring, ATuneShowsItsTrialsAsTheyComeAndCanBeCancelled) {
  open(model);
  click("Tune");
  part<QLineEdit>("output").setText(database.c_str());
  part<QComboBox>("device").setCurrentIndex(1);
  part<QSpinBox>("budget").setValue(3600);
  click("start");
  ASSERT_TRUE(eventually([&] { return rows("trials") >= 1; }, 200));
  EXPECT_TRUE(contains(label("job status"), "s left"));
  EXPECT_TRUE(contains(title("trials", 2), "predicted"));
  EXPECT_TRUE(contains(part<QLineEdit>("job command").text().toStdString(), "--budget 3600s"));

  click("cancel job");
  ASSERT_TRUE(eventually([&] { return label("job status") == "Cancelled"; }, 5))
      << label("job status") << text("job log");
  EXPECT_TRUE(contains(text("job log"), "Interrupted. The best so far"));
  EXPECT_EQ(label("message"), "");
  EXPECT_TRUE(eventually([&] { return rows("trials") == std::ssize(stored()); }));
}

}  // namespace
}  // namespace megaloom::test
