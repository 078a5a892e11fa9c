#pragma once

#include <QActionGroup>
#include <QCheckBox>
#include <QComboBox>
#include <QLineEdit>
#include <QMainWindow>
#include <QStackedWidget>
#include <variant>

#include "gui/explore/explore_panel.h"
#include "gui/explore/job_panel.h"
#include "gui/support/command.h"
#include "gui/support/file_watch.h"
#include "gui/support/headline.h"
#include "gui/support/layouts.h"
#include "gui/support/table.h"
#include "gui/timeline/selection_panel.h"
#include "gui/timeline/timeline_pane.h"
#include "gui/trials/trials_page.h"
#include "gui/views/causes_panel.h"
#include "gui/views/compare_page.h"
#include "gui/views/graph_view.h"
#include "gui/views/message_bar.h"
#include "gui/views/source_view.h"

namespace megaloom::gui {

inline constexpr const char* kSamplePath = ":/sample.trace";

/// A trace, a database, or a model to explore.
using Document = std::variant<SharedTimeline, SharedStore, Candidate>;

/// Tells them apart by their first bytes, whatever their names. Throws with a line for the user.
Document read_document(const QString& path);

/// Ties the views together. main_window_layout.cpp places them, and main_window_actions.cpp has the menus.
class MainWindow : public QMainWindow {
  Q_OBJECT

 public:
  MainWindow();
  ~MainWindow() override;

  void open(const QString& path);
  /// Of the tab in front. SVG if the name ends so.
  void export_image(const QString& path);
  /// Whether a file is still being read, or a plan compiled.
  [[nodiscard]] bool is_busy() const;
  /// Whether advice is still being sought, which nothing else waits for.
  [[nodiscard]] bool is_advising() const { return causes_->is_busy(); }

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
  /// Its winner, in every view.
  void show_study(const Store& store);
  void show_nothing();
  void show_tab(Tab tab);
  void follow_advice(const Advice& advice);
  void apply_display();
  void toggle_filter(const QString& role);
  void single_out(const QString& name);
  void pin(bool is_pinned);
  void ask_for(Job::Kind kind);
  void start(const Job& job);
  void finish(const Job& job, const Outcome& outcome);
  void complain(const QString& why);
  /// The one that the tables and the keys are about: B on the Compare tab.
  [[nodiscard]] TimelinePane& front_pane() const;
  [[nodiscard]] TimelineView& front_view() const { return front_pane().view(); }
  void show_front_view();
  /// Ends the first title of each table.
  [[nodiscard]] const char* whose() const { return tabs_->currentIndex() == kCompare ? " of B" : ""; }
  void fill_tables();
  void fill_operators();

  void remember(const QString& path);
  void save_trace();

  Shown shown_;
  Shown stored_;
  Shown pinned_;
  SharedTimeline tabulated_;
  Background loader_;
  Background saver_;
  FileWatch watch_;
  QByteArray default_layout_;

  MessageBar* message_ = new MessageBar;
  QStackedWidget* pages_ = new QStackedWidget;
  QTabWidget* tabs_ = named<QTabWidget>("tabs");
  TimelinePane* timeline_ = new TimelinePane("timeline");
  Headline* graph_headline_ = new Headline;
  GraphView* graph_ = new GraphView;
  SourceView* source_ = new SourceView;
  TrialsPage* trials_ = new TrialsPage;
  ComparePage* compare_ = new ComparePage;
  ExplorePanel* explore_ = new ExplorePanel;
  SelectionPanel* selection_ = new SelectionPanel;
  CausesPanel* causes_ = new CausesPanel;
  Table* operators_ = new Table("operators");
  QCheckBox* by_layer_ = named<QCheckBox>("by layer", "A row for each layer");
  JobPanel* job_ = new JobPanel;

  QComboBox* colour_ = named<QComboBox>("colour");
  QLineEdit* search_ = named<QLineEdit>("search");
  QAction* critical_path_ = nullptr;
  std::string opened_;  ///< the file on show, which no save may replace
  QAction* loaders_ = nullptr;
  QAction* fold_ = nullptr;
  QAction* pin_ = nullptr;
  QAction* back_ = nullptr;
  QActionGroup* needs_trace_ = new QActionGroup(this);
  QMenu* recent_ = nullptr;
};

/// SVG if the name ends so, and otherwise PNG. Throws if it cannot be written.
void save_image(QWidget& widget, const QString& path);

}  // namespace megaloom::gui
