#include "tests/gui/workbench.h"

#include <QAbstractItemModelTester>
#include <QSettings>
#include <QTabBar>
#include <QTextBrowser>

namespace megaloom::test {

Workbench::Workbench() {
  for (QAbstractItemModel* watched : window.findChildren<QAbstractItemModel*>()) {
    new QAbstractItemModelTester(watched, QAbstractItemModelTester::FailureReportingMode::Fatal, watched);
  }
  window.resize(1366, 768);
  window.show();
  window.activateWindow();
  EXPECT_TRUE(QTest::qWaitForWindowActive(&window));
}

Workbench::~Workbench() { QSettings().clear(); }

testing::AssertionResult Workbench::eventually(const std::function<bool()>& holds, int seconds) {
  if (QTest::qWaitFor(holds, seconds * 1000)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "not within " << seconds << " s";
}

void Workbench::settle() const {
  EXPECT_TRUE(eventually([this] { return !window.is_busy(); }));
  QApplication::processEvents();
}

void Workbench::open(const std::string& path) {
  window.open(QString::fromStdString(path));
  settle();
}

void Workbench::open_sample() { open(gui::kSamplePath); }

void Workbench::click(const char* button) const {
  auto& widget = part<QAbstractButton>(button);
  EXPECT_TRUE(widget.isVisible() && widget.isEnabled()) << button;
  QTest::mouseClick(&widget, Qt::LeftButton, {}, QPoint(8, widget.height() / 2));
}

void Workbench::click_row(const char* table, int row, Qt::KeyboardModifiers modifiers) const {
  auto& widget = part<gui::Table>(table);
  const QModelIndex index = widget.model()->index(row, 0);
  widget.scrollTo(index);
  QTest::mouseClick(widget.viewport(), Qt::LeftButton, modifiers, widget.visualRect(index).center());
}

void Workbench::enter(QWidget& field, const QString& text) {
  QTest::keyClick(&field, Qt::Key_A, Qt::ControlModifier);
  QTest::keyClick(&field, Qt::Key_Delete);
  QTest::keyClicks(&field, text);
  QTest::keyClick(&field, Qt::Key_Return);
}

void Workbench::show_tab(const char* title) const {
  for (QTabBar* bar : window.findChildren<QTabBar*>()) {
    for (int tab = 0; tab < bar->count() && bar->isVisible(); ++tab) {
      if (bar->tabText(tab) != title) continue;
      QTest::mouseClick(bar, Qt::LeftButton, {}, bar->tabRect(tab).center());
      QApplication::processEvents();
      EXPECT_EQ(bar->currentIndex(), tab) << title;
      return;
    }
  }
  ADD_FAILURE() << "no tab is called " << title;
}

QPoint Workbench::point_at(int worker, trace::Time start, trace::Time end) const {
  return view().frame().geometry.box(worker, start, end).center().toPoint();
}

QImage Workbench::lanes_picture() const {
  return view().viewport()->grab(view().frame().geometry.lanes.toRect()).toImage();
}

std::string Workbench::headline(const char* timeline) const {
  return view(timeline).parent()->findChild<QWidget*>("headline")->accessibleName().toStdString();
}

std::string Workbench::selection_text() const { return part<QTextBrowser>("selection").toPlainText().toStdString(); }

std::string Workbench::label(const char* name) const {
  for (const QLabel* found : window.findChildren<QLabel*>(name)) {
    if (found->isVisible()) return found->text().toStdString();
  }
  return "";
}

std::string Workbench::cell(const char* table, int row, int column) const {
  return part<gui::Table>(table).model()->index(row, column).data().toString().toStdString();
}

std::string Workbench::title(const char* table, int column) const {
  return part<gui::Table>(table).model()->headerData(column, Qt::Horizontal).toString().toStdString();
}

}  // namespace megaloom::test
