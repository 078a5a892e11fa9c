#include "gui/main_window.h"

#include <QDockWidget>
#include <QDropEvent>
#include <QFileInfo>
#include <QMimeData>
#include <QSettings>

#include "gui/support/text.h"
#include "gui/views/operator_table.h"

namespace megaloom::gui {
namespace {

constexpr int kLayoutVersion = 1;

void bring_forward(QWidget* in_dock) {
  while (qobject_cast<QDockWidget*>(in_dock) == nullptr) in_dock = in_dock->parentWidget();
  in_dock->show();
  in_dock->raise();
}

}  // namespace

MainWindow::MainWindow() {
  needs_trace_->setExclusive(false);
  needs_trace_->setEnabled(false);
  setAcceptDrops(true);
  make_docks();
  make_file_menu();
  make_view_menu();
  make_run_menu();
  make_help_menu();
  make_toolbar();
  make_tabs();
  link_analysis();
  link_exploration();
  link_trials();
  connect(&watch_, &FileWatch::settled, this, [this] { open(watch_.path()); });

  default_layout_ = saveState();
  const QSettings settings;
  restoreGeometry(settings.value("geometry").toByteArray());
  restoreState(settings.value("layout").toByteArray(), kLayoutVersion);
}

MainWindow::~MainWindow() {
  // Children outlive this object's members, and some signal as they go.
  for (QObject* child : findChildren<QObject*>()) child->disconnect(this);
}

void MainWindow::link_analysis() {
  for (TimelinePane* pane : {timeline_, compare_->panes()[0], compare_->panes()[1]}) {
    selection_->listen_to(pane->view());
    connect(&pane->view(), &TimelineView::restyled, this, &MainWindow::fill_tables);
  }
  connect(&timeline_->view(), &TimelineView::selected, this, [this] {
    const trace::Span* span = timeline_->view().frame().selection.span;
    if (span != nullptr) graph_->select(shown_.timeline->trace.tasks[span->task].op);
  });
  connect(causes_, &CausesPanel::chosen, this, &MainWindow::follow_advice);
  connect(causes_->table(), &Table::picked, this, [this](int row) {
    show_front_view();
    search_->clear();
    front_view().mark(tabulated_->analysis.causes[row]);
  });
  connect(causes_->table(), &Table::opened, this, [this](int row) {
    bring_forward(explore_);
    explore_->focus_knob(tabulated_->analysis.causes[row].knob);
  });
  connect(operators_, &Table::picked, this, [this](int row) {
    if (by_layer_->isChecked()) return single_out(to_qt(tabulated_->analysis.operators[row].name));
    show_front_view();
    search_->setText(to_qt(tabulated_->analysis.roles[row].name));
  });
  connect(by_layer_, &QCheckBox::toggled, this, &MainWindow::fill_operators);
  connect(graph_, &GraphView::opened, this, &MainWindow::single_out);
  connect(compare_, &ComparePage::role_picked, this, &MainWindow::toggle_filter);
  connect(tabs_, &QTabWidget::currentChanged, this, [this] {
    selection_->describe(front_view());
    fill_tables();
  });
}

void MainWindow::fill_tables() {
  const Shown& shown = front_pane().shown();
  if (std::exchange(tabulated_, shown.timeline) == shown.timeline) return;
  causes_->set_shown(shown, whose());
  fill_operators();
}

void MainWindow::fill_operators() {
  if (!tabulated_) return operators_->set_rows(0, {});
  show_operators(*operators_, front_pane().shown(), whose(), by_layer_->isChecked());
}

void MainWindow::follow_advice(const Advice& advice) {
  if (tabulated_ != shown_.timeline) explore_->adopt(candidate_of(tabulated_), "B");
  bring_forward(explore_);
  explore_->apply(advice.edits, advice.changes);
}

void MainWindow::link_exploration() {
  connect(explore_, &ExplorePanel::predicted, this, [this](const SharedTimeline& timeline) {
    const bool is_same_workload =
        shown_.timeline && shown_.timeline->trace.provenance.workload == timeline->trace.provenance.workload;
    show_timeline(timeline, explore_->title_of(timeline->trace), is_same_workload);
    source_->set_candidate(explore_->candidate());
    if (tabs_->currentIndex() == kTrials || pages_->currentIndex() == 0 ||
        (tabs_->currentIndex() == kCompare && !pinned_.timeline))
      show_tab(kTimeline);
  });
  connect(explore_, &ExplorePanel::job_wanted, this, &MainWindow::ask_for);
  connect(job_, &JobPanel::finished, this, &MainWindow::finish);
}

void MainWindow::link_trials() {
  connect(trials_, &TrialsPage::failed, this, &MainWindow::complain);
  connect(trials_, &TrialsPage::study_chosen, this, [this](const SharedStore& store) { show_study(*store); });
  connect(trials_, &TrialsPage::trial_opened, this, [this](const ComparePage::Contender& trial) {
    if (!trial.stored) return explore_->predict(trial.candidate);
    show_stored(trial.stored, trial.name);
    explore_->adopt(trial.candidate, trial.name);
    source_->set_candidate(trial.candidate);
    show_tab(kTimeline);
  });
  connect(trials_, &TrialsPage::comparison_wanted, this,
          [this](const std::array<ComparePage::Contender, 2>& trials, const QString& times) {
            pin_->setChecked(false);
            compare_->compare(trials, times);
            show_tab(kCompare);
          });
}

void MainWindow::open(const QString& path) {
  const QString absolute = QFileInfo(path).absoluteFilePath();
  message_->inform("Opening " + absolute + "…");
  watch_.watch(absolute, stamp_of(absolute));  // it may still be growing
  loader_.run([absolute] { return read_document(absolute); },
              [this, absolute](const Document& document) { take(absolute, document); },
              [this](const QString& why) {
                complain(why);
                Q_EMIT open_failed(why);
              });
}

bool MainWindow::is_busy() const {
  return loader_.is_busy() || trials_->is_busy() || explore_->is_busy() || compare_->is_busy();
}

void MainWindow::take(const QString& path, const Document& document) {
  message_->hide();
  const QString name = path == kSamplePath ? "the sample" : QFileInfo(path).fileName();
  // Qt reads "[*]" in a title as a placeholder.
  setWindowTitle(QString(name).replace("[*]", "[*][*]"));
  if (path != kSamplePath) remember(path);
  opened_ = path.toStdString();
  if (const auto* timeline = std::get_if<SharedTimeline>(&document)) {
    show_stored(*timeline, name);
    show_tab(pinned_.timeline ? kCompare : kTimeline);
  } else if (const auto* store = std::get_if<SharedStore>(&document)) {
    watch_.watch({});  // the page keeps its own
    trials_->set_store(*store);
    show_study(**store);
    show_tab(kTrials);
  } else {
    watch_.watch({});
    bring_forward(explore_);
    explore_->predict({.workload = std::get<Candidate>(document).workload, .card = explore_->candidate().card});
  }
}

void MainWindow::show_stored(const SharedTimeline& timeline, const QString& name) {
  show_timeline(timeline, name);
  stored_ = shown_;
  back_->setVisible(false);
  back_->setText(without_mnemonics("Back to " + fontMetrics().elidedText(name, Qt::ElideMiddle, 160)));
  const Candidate candidate = candidate_of(timeline);
  explore_->adopt(candidate, name);
  source_->set_candidate(candidate);
}

void MainWindow::show_study(const Store& store) {
  if (store.study.id == 0) return;
  const auto winner = std::ranges::find(store.trials, store.study.winner, &Trial::id);
  const bool has_winner = winner != store.trials.end();
  const QString name = has_winner ? formatted("trial {}", winner->id) : "";
  if (store.winner_timeline) {
    show_stored(store.winner_timeline, name);
  } else {
    show_nothing();
  }
  const Candidate candidate = candidate_of(store, has_winner ? *winner : Trial());
  explore_->adopt(candidate, name);
  source_->set_candidate(candidate);
}

void MainWindow::show_nothing() {
  shown_ = stored_ = {};
  timeline_->set_message("");
  show_tab(kTrials);
  for (const Tab tab : {kTimeline, kGraph, kSource}) tabs_->setTabEnabled(tab, false);
  needs_trace_->setEnabled(false);
  back_->setVisible(false);
  selection_->describe(front_view());
}

void MainWindow::show_timeline(const SharedTimeline& timeline, const QString& name, bool keeps_place) {
  shown_ = {timeline, name, RoleHues(timeline->trace, shown_.hues)};
  graph_->set_shown(shown_);
  graph_headline_->set(*timeline, name);
  timeline_->set_shown(shown_, keeps_place);
  for (const Tab tab : {kTimeline, kGraph, kSource}) tabs_->setTabEnabled(tab, true);
  needs_trace_->setEnabled(true);
  back_->setVisible(stored_.timeline && stored_.timeline != timeline);
  if (pinned_.timeline) {
    compare_->compare(pinned_, shown_);
    tabs_->setTabEnabled(kCompare, true);
  }
  selection_->describe(front_view());
}

void MainWindow::show_tab(Tab tab) {
  tabs_->setTabEnabled(tab, true);
  tabs_->setCurrentIndex(tab);
  pages_->setCurrentWidget(tabs_);
}

TimelinePane& MainWindow::front_pane() const {
  return *(tabs_->currentIndex() == kCompare ? compare_->panes()[1] : timeline_);
}

void MainWindow::show_front_view() {
  if (tabs_->currentIndex() != kCompare) show_tab(kTimeline);
}

void MainWindow::apply_display() {
  const Display display = {static_cast<ColourBy>(colour_->currentIndex()), loaders_->isChecked(),
                           critical_path_->isChecked(), search_->text().trimmed().toStdString()};
  for (TimelinePane* pane : {timeline_, compare_->panes()[0], compare_->panes()[1]}) pane->view().set_display(display);
}

void MainWindow::toggle_filter(const QString& role) { search_->setText(search_->text() == role ? "" : role); }

void MainWindow::single_out(const QString& name) {
  show_front_view();
  search_->setText(name);
  front_view().clear_marks();
  front_view().find_next();
}

void MainWindow::pin(bool is_pinned) {
  pinned_ = is_pinned ? shown_ : Shown();
  if (is_pinned) {
    message_->inform("Pinned. Edit a knob or open another trace, and the Compare tab shows the two together.");
  } else {
    message_->hide();
  }
}

void MainWindow::ask_for(Job::Kind kind) {
  if (explore_->candidate().workload.empty()) return complain("Pick a workload under Explore first.");
  ask_for_job(this, kind, explore_->candidate(), trials_->path(), [this](const Job& job) { start(job); });
}

void MainWindow::start(const Job& job) {
  bring_forward(job_);
  if (job_->is_running()) return complain("A command is still running. Let it end, or cancel it.");
  message_->hide();
  if (job.kind == Job::Kind::kTune) {
    trials_->follow(QFileInfo(job.output).absoluteFilePath());
    show_tab(kTrials);
  }
  job_->start(job);
}

void MainWindow::finish(const Job& job, const Outcome& outcome) {
  if (job.kind == Job::Kind::kTune) {
    trials_->stop_following();
    if (QFileInfo::exists(job.output)) remember(QFileInfo(job.output).absoluteFilePath());
  }
  if (!outcome.is_ok() && !outcome.was_cancelled) complain(outcome.error);
  if (outcome.is_ok() && job.kind == Job::Kind::kMeasure) open(job.output);
  if (outcome.is_ok() && job.kind == Job::Kind::kExport)
    message_->inform("Exported to " + QFileInfo(job.output).absoluteFilePath());
}

void MainWindow::complain(const QString& why) { message_->complain(QString(why).remove(" with --db")); }

void MainWindow::closeEvent(QCloseEvent* event) {
  QSettings settings;
  settings.setValue("geometry", saveGeometry());
  settings.setValue("layout", saveState(kLayoutVersion));
  event->accept();
}

void MainWindow::dragEnterEvent(QDragEnterEvent* event) {
  const QList<QUrl> urls = event->mimeData()->urls();
  if (urls.size() == 1 && urls.front().isLocalFile()) event->acceptProposedAction();
}

void MainWindow::dropEvent(QDropEvent* event) {
  const QList<QUrl> urls = event->mimeData()->urls();
  if (!urls.empty()) open(urls.front().toLocalFile());
}

}  // namespace megaloom::gui
