#include <QDialog>
#include <QScrollBar>

#include "tests/gui/workbench.h"

namespace megaloom::test {
namespace {

struct Tour : Workbench, testing::WithParamInterface<std::tuple<int, int, const char*>> {
  /// With MEGALOOM_SCREENSHOTS set to a folder, saves each view there.
  void look_at(const char* name, QWidget& widget) {
    settle();
    const auto [width, height, appearance] = GetParam();
    EXPECT_EQ(window.size(), QSize(width, height)) << name << " made the window grow";
    for (const QLabel* text : window.findChildren<QLabel*>()) {
      if (!text->isVisible() || text->visibleRegion().isEmpty()) continue;
      EXPECT_GE(text->height(), text->heightForWidth(text->width())) << name << " clips " << text->text().toStdString();
      EXPECT_TRUE(text->wordWrap() || text->width() >= text->sizeHint().width())
          << name << " clips " << text->text().toStdString();
    }
    const QPixmap picture = widget.grab();
    if (const auto pictures = environment("MEGALOOM_SCREENSHOTS")) {
      EXPECT_TRUE(picture.save(fmt::format("{}/{}-{}-{}.png", *pictures, name, width, appearance).c_str()));
    }
  }
  void look_at(const char* name) { look_at(name, window); }
};

TEST_P(Tour, EveryViewFitsTheWindow) {
  const auto [width, height, appearance] = GetParam();
  window.resize(width, height);
  part<QAction>(appearance).trigger();
  part<QAction>("reset layout").trigger();
  look_at("welcome");
  open_sample();
  if (environment("MEGALOOM_SCREENSHOTS")) eventually([&] { return !window.is_advising(); }, 200);
  look_at("timeline");
  part<QAction>("fold").trigger();
  look_at("folded");
  part<QAction>("fold").trigger();
  part<QAction>("critical path").trigger();
  click_row("causes", 5);
  look_at("gap");
  part<QAction>("critical path").trigger();
  part<QAction>("loaders").trigger();
  view().scale_lanes(20 / view().frame().geometry.pitch * 1.6);
  view().clear_marks();
  enter(part<QLineEdit>("search"), "layers.3.gate_up(7)");
  part<QLineEdit>("search").clear();
  show_tab("Operators");
  look_at("task");
  show_tab("Graph");
  look_at("graph");
  show_tab("Timeline");
  part<QAction>("loaders").trigger();
  view().scale_lanes(0.01);
  view().fit();
  part<QComboBox>("colour").setCurrentIndex(2);
  part<QAction>("pin").trigger();
  enter(part<QComboBox>("pages_in_flight"), "1");
  settle();
  part<QAction>("pin").trigger();
  enter(part<QComboBox>("ring_pages"), "99");
  look_at("invalid");
  part<QComboBox>("colour").setCurrentIndex(0);
  show_tab("Causes");
  show_tab("Compare");
  look_at("what-if");
  part<QAction>("fold").trigger();
  look_at("what-if-folded");
  part<QAction>("fold").trigger();

  open(fixture("sweeps/qwen3-0.6b-h200.db"));
  click_row("trials", 12);
  look_at("trials");
  click("compare trials");
  ASSERT_TRUE(eventually([&] { return !view("timeline B").is_empty(); }));
  look_at("compare");
  click("Tune");
  look_at("tune", *window.findChild<QDialog*>());
  window.findChild<QDialog*>()->reject();

  open(model);
  show_tab("Source");
  show_tab("Command");
  ASSERT_TRUE(eventually([&] { return contains(label("resources"), "registers"); }, 200));
  open(folder / "missing.trace");
  look_at("source");
}

INSTANTIATE_TEST_SUITE_P(Screens, Tour,
                         testing::Values(std::tuple(1366, 768, "Light"), std::tuple(1366, 768, "Dark"),
                                         std::tuple(1920, 1080, "Light"), std::tuple(1920, 1080, "Dark")));

}  // namespace
}  // namespace megaloom::test
