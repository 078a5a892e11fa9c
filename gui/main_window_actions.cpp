#include <QBuffer>
#include <QDockWidget>
#include <QFileDialog>
#include <QMenuBar>
#include <QMessageBox>
#include <QPainter>
#include <QSettings>
#include <QSvgGenerator>
#include <QWidget>

#include "core/support/outputs.h"
#include "core/version.h"
#include "gui/main_window.h"
#include "gui/support/text.h"
#include "profiler/trace/file.h"

namespace megaloom::gui {
namespace {

QAction* add_action(QMenu* menu, const char* name, const QString& text, const QKeySequence& keys,
                    const std::function<void()>& act) {
  QAction* action = menu->addAction(text);
  action->setObjectName(name);
  action->setShortcut(keys);
  if (act) QObject::connect(action, &QAction::triggered, menu, act);
  return action;
}

QStringList recent_files() { return QSettings().value("recent").toStringList(); }

QString recent_folder() { return recent_files().empty() ? "" : QFileInfo(recent_files().front()).path(); }

/// Adds the chosen filter's ending if the name has none. Empty if the user gave up.
QString ask_where_to_save(QWidget* parent, const QString& title, const QStringList& filters) {
  QFileDialog dialog(parent, title);
  dialog.setAcceptMode(QFileDialog::AcceptSave);
  dialog.setNameFilters(filters);
  const auto use_ending = [&](const QString& filter) { dialog.setDefaultSuffix(filter.section("*.", 1).chopped(1)); };
  use_ending(filters.front());
  QObject::connect(&dialog, &QFileDialog::filterSelected, use_ending);
  return dialog.exec() == QDialog::Accepted ? dialog.selectedFiles().front() : "";
}

constexpr const char* kTimelineKeys = R"(<table cellspacing=4>
<tr><td>Wheel, W, S</td><td>Zoom at the pointer</td></tr>
<tr><td>Drag, A, D</td><td>Move</td></tr>
<tr><td>Ctrl + wheel</td><td>Make lanes taller or lower</td></tr>
<tr><td>Shift + wheel</td><td>Scroll the lanes</td></tr>
<tr><td>Shift + drag, or drag the ruler &nbsp;</td><td>Select a range</td></tr>
<tr><td>Click</td><td>Select a task or a gap</td></tr>
<tr><td>Enter, or double-click a gap</td><td>Go to the producer that held it up</td></tr>
<tr><td>Backspace</td><td>Go back</td></tr>
<tr><td>F, Home</td><td>Zoom to the selection, or to everything</td></tr>
<tr><td>Esc</td><td>Clear the selection</td></tr></table>)";

}  // namespace

void MainWindow::make_file_menu() {
  QMenu* menu = menuBar()->addMenu("&File");
  add_action(menu, "open", "&Open…", QKeySequence::Open, [this] {
    const QString path = QFileDialog::getOpenFileName(
        this, "Open", recent_folder(), "Traces, trials and models (*.trace *.db *.sqlite *.json);;All files (*)");
    if (!path.isEmpty()) open(path);
  })->setStatusTip("A trace, a database of trials, a graph file or a model's config.json. You can also drop one here.");
  recent_ = menu->addMenu("Open &recent");
  recent_->setObjectName("recent");
  remember({});
  add_action(menu, "sample", "Open the measured &sample", {}, [this] {
    open(kSamplePath);
  })->setStatusTip("One step of Qwen3-0.6B, as it ran on the 132 SMs of an H200.");
  add_action(menu, "predict", "&Predict Llama-3.2-1B", {}, [this] {
    explore_->predict({"llama-3.2-1b"});
  })->setStatusTip("Edit its knobs under Explore, and watch the schedule change. Needs no GPU.");
  menu->addSeparator();
  needs_trace_->addAction(
      add_action(menu, "save trace", "Save &trace as…", QKeySequence::Save, [this] { save_trace(); }));
  add_action(menu, "export image", "Export &image…", Qt::CTRL | Qt::SHIFT | Qt::Key_S, [this] {
    const QString path = ask_where_to_save(this, "Export image", {"PNG (*.png)", "SVG (*.svg)"});
    if (!path.isEmpty()) export_image(path);
  });
  menu->addSeparator();
  add_action(menu, "quit", "&Quit", Qt::CTRL | Qt::Key_Q, [this] { close(); });
}

void MainWindow::make_view_menu() {
  QMenu* menu = menuBar()->addMenu("&View");
  add_action(menu, "zoom in", "Zoom &in", Qt::CTRL | Qt::Key_Equal, [this] { front_view().zoom(2); });
  add_action(menu, "zoom out", "Zoom &out", QKeySequence::ZoomOut, [this] { front_view().zoom(0.5); });
  add_action(menu, "fit", "Zoom to &everything", Qt::CTRL | Qt::Key_0, [this] { front_view().fit(); });
  add_action(menu, "taller", "&Taller lanes", Qt::CTRL | Qt::Key_Up, [this] { front_view().scale_lanes(1.6); });
  add_action(menu, "lower", "Lo&wer lanes", Qt::CTRL | Qt::Key_Down, [this] { front_view().scale_lanes(1 / 1.6); });
  add_action(menu, "find", "&Find", QKeySequence::Find, [this] {
    if (tabs_->currentIndex() == kSource) return source_->focus_search();
    if (tabs_->currentIndex() == kTrials) return trials_->focus_search();
    search_->setFocus();
    search_->selectAll();
  });
  menu->addSeparator();
  critical_path_ = add_action(menu, "critical path", "&Critical path", Qt::CTRL | Qt::Key_K, {});
  loaders_ = add_action(menu, "loaders", "&Loaders", Qt::CTRL | Qt::Key_L, {});
  fold_ = add_action(menu, "fold", "Fol&d layers", Qt::CTRL | Qt::Key_Y, {});
  fold_->setToolTip("Shows one typical layer, with each task's median times over the layers");
  pin_ = needs_trace_->addAction(add_action(menu, "pin", "&Pin to compare", Qt::CTRL | Qt::Key_P, {}));
  for (QAction* toggle : {critical_path_, loaders_, fold_, pin_}) toggle->setCheckable(true);
  for (QAction* toggle : {critical_path_, loaders_})
    connect(toggle, &QAction::toggled, this, &MainWindow::apply_display);
  for (TimelinePane* pane : {timeline_, compare_->panes()[0], compare_->panes()[1]})
    connect(fold_, &QAction::toggled, pane, &TimelinePane::set_folded);
  connect(pin_, &QAction::toggled, this, &MainWindow::pin);
  back_ = add_action(menu, "back to stored", "", Qt::CTRL | Qt::Key_B,
                     [this] { show_stored(SharedTimeline(stored_.timeline), QString(stored_.name)); });
  back_->setVisible(false);
  for (int tab = kTimeline; tab <= kCompare; ++tab) {
    auto* action = new QAction(this);
    action->setShortcut(Qt::CTRL | static_cast<Qt::Key>(Qt::Key_1 + tab));
    connect(action, &QAction::triggered, this, [this, tab] {
      if (tabs_->isTabEnabled(tab)) tabs_->setCurrentIndex(tab);
    });
    addAction(action);
  }

  menu->addSeparator();
  QMenu* appearances = menu->addMenu("&Appearance");
  auto* one_appearance = new QActionGroup(this);
  for (const char* name : {"System", "Light", "Dark"}) {
    const auto appearance = static_cast<Appearance>(one_appearance->actions().size());
    QAction* action = one_appearance->addAction(add_action(appearances, name, name, {}, [name, appearance] {
      QSettings().setValue("appearance", name);
      set_appearance(appearance);
    }));
    action->setCheckable(true);
    action->setChecked(QSettings().value("appearance", "System") == name);
    if (action->isChecked()) set_appearance(appearance);
  }
  QMenu* panels = menu->addMenu("Pa&nels");
  for (QDockWidget* dock : findChildren<QDockWidget*>()) panels->addAction(dock->toggleViewAction());
  add_action(panels, "reset layout", "&Reset the layout", {}, [this] {
    restoreState(default_layout_);
    size_docks();
  });
}

void MainWindow::make_run_menu() {
  QMenu* menu = menuBar()->addMenu("&Run");
  add_action(menu, "measure", "&Measure…", Qt::CTRL | Qt::Key_M, [this] { ask_for(Job::Kind::kMeasure); });
  add_action(menu, "tune", "&Tune…", Qt::CTRL | Qt::Key_T, [this] { ask_for(Job::Kind::kTune); });
  add_action(menu, "export", "&Export…", Qt::CTRL | Qt::Key_E, [this] { ask_for(Job::Kind::kExport); });
  add_action(menu, "cancel", "&Cancel", Qt::CTRL | Qt::Key_Period, [this] { job_->cancel(); });
}

void MainWindow::make_help_menu() {
  QMenu* menu = menuBar()->addMenu("&Help");
  const auto tell = [this](const QString& title, const QString& text) {
    auto* box = new QMessageBox(QMessageBox::NoIcon, title, text, QMessageBox::Close, this);
    box->setAttribute(Qt::WA_DeleteOnClose);
    box->open();
  };
  add_action(menu, "keys", "Timeline &keys", Qt::Key_F1, [tell] { tell("Timeline keys", kTimelineKeys); });
  add_action(menu, "about", "&About", {},
             [tell] { tell("About", formatted("Megaloom {}, with Qt {}", version(), qVersion())); });
}

void MainWindow::remember(const QString& path) {
  QStringList paths = recent_files();
  if (!path.isEmpty()) {
    paths.removeAll(path);
    paths = (QStringList{path} + paths).mid(0, 10);
    QSettings().setValue("recent", paths);
  }
  recent_->clear();
  for (const QString& one : paths)
    add_action(recent_, "", without_mnemonics(to_qt(one.toStdString())), {}, [this, one] { open(one); });
  recent_->setEnabled(!paths.empty());
}

void MainWindow::export_image(const QString& path) {
  try {
    check_outputs({path.toStdString()}, {opened_});
    save_image(pages_->currentWidget() == tabs_ ? *tabs_->currentWidget() : *pages_, path);
  } catch (const std::exception& error) {
    complain(to_qt(error.what()));
  }
}

void MainWindow::save_trace() {
  QString path = ask_where_to_save(this, "Save trace", {"Traces (*.trace)"});
  if (path.isEmpty()) return;
  saver_.run(
      [timeline = shown_.timeline, path, opened = opened_]() -> QString {
        check_outputs({path.toStdString()}, {opened});
        trace::save(timeline->trace, path.toStdString());
        return {path};
      },
      [this](const QString& saved) { remember(saved); }, [this](const QString& why) { complain(why); });
}

void save_image(QWidget& widget, const QString& path) {
  QBuffer bytes;
  bytes.open(QIODevice::WriteOnly);
  if (path.endsWith(".svg", Qt::CaseInsensitive)) {
    QSvgGenerator svg;
    svg.setOutputDevice(&bytes);
    svg.setSize(widget.size());
    svg.setViewBox(widget.rect());
    svg.setResolution(widget.logicalDpiY());
    svg.setTitle("Megaloom");
    svg.setDescription("");
    QPainter painter(&svg);
    widget.render(&painter);
  } else {
    widget.grab().save(&bytes, "PNG");
  }
  write_output(path.toStdString(), {bytes.data().constData(), static_cast<std::size_t>(bytes.size())});
}

}  // namespace megaloom::gui
