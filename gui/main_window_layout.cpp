#include <QCheckBox>
#include <QComboBox>
#include <QDockWidget>
#include <QLineEdit>
#include <QScreen>
#include <QStackedWidget>
#include <QToolBar>

#include "gui/explore/explore_panel.h"
#include "gui/explore/job_panel.h"
#include "gui/main_window.h"
#include "gui/support/headline.h"
#include "gui/support/layouts.h"
#include "gui/support/table.h"
#include "gui/timeline/legend.h"
#include "gui/timeline/minimap.h"
#include "gui/timeline/selection_panel.h"
#include "gui/trials/trials_page.h"
#include "gui/views/graph_view.h"
#include "gui/views/message_bar.h"
#include "gui/views/source_view.h"
#include "gui/views/welcome_page.h"

namespace megaloom::gui {

void MainWindow::make_tabs() {
  tabs_->setDocumentMode(true);
  auto* legend = new Legend(timeline_->view());
  connect(legend, &Legend::role_clicked, this, &MainWindow::toggle_filter);
  tabs_->addTab(column_of({{timeline_, 1}, new Minimap(timeline_->view()), legend}), "Timeline");
  tabs_->addTab(column_of({graph_headline_, {graph_, 1}}), "Graph");
  tabs_->addTab(source_, "Source");
  tabs_->addTab(trials_, "Trials");
  tabs_->addTab(compare_, "Compare");
  for (int tab = 0; tab < tabs_->count(); ++tab) tabs_->setTabEnabled(tab, false);
  pages_->addWidget(
      welcome_page({findChild<QAction*>("sample"), findChild<QAction*>("open"), findChild<QAction*>("predict")}));
  pages_->addWidget(tabs_);
  setCentralWidget(column_of({message_, {pages_, 1}}));
}

void MainWindow::make_docks() {
  const auto dock = [this](const char* title, QWidget* contents, Qt::DockWidgetArea area) {
    auto* made = named<QDockWidget>(title, title, this);
    made->setWidget(contents);
    addDockWidget(area, made);
    return made;
  };
  setCorner(Qt::BottomLeftCorner, Qt::LeftDockWidgetArea);
  setDockNestingEnabled(true);
  dock("Explore", explore_, Qt::LeftDockWidgetArea);
  QDockWidget* causes = dock("Causes", causes_, Qt::BottomDockWidgetArea);
  dock("Selection", selection_, Qt::BottomDockWidgetArea);
  tabifyDockWidget(causes,
                   dock("Operators", column_of({{operators_, 1}, by_layer_}, {0, 2}), Qt::BottomDockWidgetArea));
  tabifyDockWidget(causes, dock("Command", job_, Qt::BottomDockWidgetArea));
  causes->raise();
  causes_->set_placeholder("Why a step is slower than its memory floor, once a timeline is on show");
  operators_->set_placeholder("Each operator's share of a step, once a timeline is on show");

  resize(QSize(1600, 1000).boundedTo(screen()->availableSize()));
  size_docks();
}

void MainWindow::size_docks() {
  auto* explore = findChild<QDockWidget*>("Explore");
  auto* causes = findChild<QDockWidget*>("Causes");
  auto* selection = findChild<QDockWidget*>("Selection");
  resizeDocks({explore}, {40 * fontMetrics().averageCharWidth()}, Qt::Horizontal);
  resizeDocks({causes, selection}, {width() * 50 / 100, width() * 31 / 100}, Qt::Horizontal);
  resizeDocks({causes}, {std::max(height() / 4, 13 * fontMetrics().height())}, Qt::Vertical);
}

void MainWindow::make_toolbar() {
  auto* toolbar = named<QToolBar>("Toolbar", "Toolbar");
  toolbar->setMovable(false);
  toolbar->setToolButtonStyle(Qt::ToolButtonTextOnly);
  addToolBar(toolbar);
  colour_->addItems({"Colour by operator", "Colour by layer", "Colour by stall cause"});
  search_->setPlaceholderText("Find an operator or a task");
  search_->setToolTip("Dims the others. Enter goes to the next match, such as attention or layers.3.qkv(17).");
  search_->setClearButtonEnabled(true);
  search_->setFixedWidth(40 * fontMetrics().averageCharWidth());
  QWidget* choices = row_of({colour_, search_}, {2, 6});
  choices->setSizePolicy(QSizePolicy::Fixed, QSizePolicy::Fixed);
  toolbar->addAction(findChild<QAction*>("open"));
  toolbar->addSeparator();
  toolbar->addWidget(choices);
  toolbar->addActions({critical_path_, loaders_});
  toolbar->addSeparator();
  toolbar->addActions({pin_, back_});

  connect(colour_, &QComboBox::currentIndexChanged, this, &MainWindow::apply_display);
  connect(search_, &QLineEdit::textChanged, this, &MainWindow::apply_display);
  connect(search_, &QLineEdit::returnPressed, this, [this] {
    if (front_view().is_empty()) return;
    show_front_view();
    message_->hide();
    if (!front_view().find_next()) message_->inform("No operator or task matches " + search_->text());
  });
}

}  // namespace megaloom::gui
