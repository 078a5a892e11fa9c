#pragma once

#include <QtTest/qtest_widgets.h>
#include <QAction>
#include <QComboBox>
#include <QLabel>
#include <QLineEdit>
#include <QPushButton>

#include "gui/main_window.h"
#include "gui/support/table.h"
#include "gui/timeline/timeline_view.h"
#include "tests/support/recordings.h"

namespace megaloom::test {

/// Drives the real window with the mouse and keys. Qt's model tester watches every model that it starts with.
struct Workbench : Replayed {
  Workbench();
  ~Workbench() override;

  /// The newest widget or action of that name.
  template <class Part>
  Part& part(const QString& name) const {
    const QList<Part*> found = window.findChildren<Part*>(name);
    if (found.empty()) throw Bug("the window has no part named {}", name.toStdString());
    return *found.back();
  }

  /// Runs the event loop meanwhile.
  static testing::AssertionResult eventually(const std::function<bool()>& holds, int seconds = 60);
  void settle() const;
  void open(const std::string& path);
  void open_sample();
  void click(const char* button) const;
  void click_row(const char* table, int row, Qt::KeyboardModifiers modifiers = {}) const;
  /// Types over what a field holds, and presses Enter.
  static void enter(QWidget& field, const QString& text);
  void show_tab(const char* title) const;

  [[nodiscard]] gui::TimelineView& view(const char* name = "timeline") const { return part<gui::TimelineView>(name); }
  /// The middle of a stretch of an SM's lane.
  [[nodiscard]] QPoint point_at(int worker, trace::Time start, trace::Time end) const;
  [[nodiscard]] QImage lanes_picture() const;
  [[nodiscard]] std::string headline(const char* timeline = "timeline") const;
  [[nodiscard]] std::string selection_text() const;
  /// A label's text, or nothing while it is hidden.
  [[nodiscard]] std::string label(const char* name) const;
  [[nodiscard]] std::string cell(const char* table, int row, int column) const;
  [[nodiscard]] std::string title(const char* table, int column) const;
  [[nodiscard]] int rows(const char* table) const { return part<gui::Table>(table).model()->rowCount(); }

  gui::MainWindow window;
};

}  // namespace megaloom::test
