#pragma once

#include <QMainWindow>

#include "gui/document.h"
#include "gui/explore/job.h"
#include "gui/support/command.h"
#include "gui/support/file_watch.h"

class QActionGroup;
class QCheckBox;
class QComboBox;
class QLineEdit;
class QStackedWidget;

namespace megaloom::gui {

class ComparePage;
class ExplorePanel;
class GraphView;
class Headline;
class JobPanel;
class MessageBar;
class SelectionPanel;
class SourceView;
class Table;
class TimelinePane;
class TimelineView;
class TrialsPage;

/// Ties the views together. main_window_layout.cpp places them, and main_window_actions.cpp has the menus.
class MainWindow : public QMainWindow {
  Q_OBJECT

 public:
  MainWindow();
  ~MainWindow() override;
  Q_DISABLE_COPY_MOVE(MainWindow)

  void open(const QString& path);
  /// Of the tab in front. SVG if the name ends so.
  void export_image(const QString& path);
  /// Whether a file is still being read, or a plan compiled.
  [[nodiscard]] bool is_busy() const;

 Q_SIGNALS:
  void open_failed(const QString& why);

 protected:
  void closeEvent(QCloseEvent* event) override;
  void dragEnterEvent(QDragEnterEvent* event) override;
  void dropEvent(QDropEvent* event) override;

 private:
  enum Tab : std::uint8_t { kTimeline, kGraph, kSource, kTrials, kCompare };

  void make_tabs();
  void make_docks();
  void size_docks();
  void make_toolbar();
  void make_file_menu();
  void make_view_menu();
  void make_run_menu();
  void make_help_menu();
  void link_analysis();
  void link_exploration();
  void link_trials();

  void take(const QString& path, const Document& document);
  void show_timeline(const SharedTimeline& timeline, const QString& name, bool keeps_place = false);
  /// One from a file, as opposed to a prediction.
  void show_stored(const SharedTimeline& timeline, const QString& name);
  void show_tab(Tab tab);
  void apply_display();
  void toggle_filter(const QString& role);
  void single_out(const QString& name);
  void pin(bool is_pinned);
  void ask_for(Job::Kind kind);
  void start(const Job& job);
  void finish(const Job& job, const Outcome& outcome);
  void complain(const QString& why);
  /// The one that the tables and the keys are about: B on the Compare tab.
  [[nodiscard]] TimelineView& front_view() const;
  void show_front_view();
  void fill_tables();

  void remember(const QString& path);
  void choose_file();
  void choose_image();
  void save_trace();

  Shown shown_;
  Shown stored_;
  Shown pinned_;
  SharedTimeline tabulated_;
  Background loader_;
  Background saver_;
  FileWatch watch_;
  QByteArray default_layout_;

  MessageBar* message_;
  QStackedWidget* pages_;
  QTabWidget* tabs_;
  TimelinePane* timeline_;
  Headline* graph_headline_;
  GraphView* graph_;
  SourceView* source_;
  TrialsPage* trials_;
  ComparePage* compare_;
  ExplorePanel* explore_;
  SelectionPanel* selection_;
  Table* causes_;
  Table* operators_;
  QCheckBox* by_layer_;
  JobPanel* job_;

  QComboBox* colour_;
  QLineEdit* search_;
  QAction* critical_path_ = nullptr;
  std::string opened_;  ///< the file on show, which no save may replace
  QAction* loaders_ = nullptr;
  QAction* pin_ = nullptr;
  QAction* back_ = nullptr;
  QActionGroup* needs_trace_;
  QMenu* recent_ = nullptr;
};

}  // namespace megaloom::gui
