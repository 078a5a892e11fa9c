#include <QAction>
#include <QDockWidget>
#include <QLabel>
#include <QPushButton>
#include <QScreen>
#include <QToolBar>

#include "gui/main_window.h"

namespace megaloom::gui {
namespace {

/// What the window offers while nothing is open: a button for each action, with its status tip beside it.
QWidget* welcome_page(std::initializer_list<QAction*> actions) {
  auto* title = new QLabel("Megaloom");
  QFont large = title->font();
  large.setPointSizeF(2.2 * QFontInfo(large).pointSizeF());
  title->setFont(large);

  auto* offers = new QWidget;
  auto* grid = new QGridLayout(offers);
  grid->setContentsMargins(0, 12, 0, 0);
  grid->setSpacing(10);
  for (QAction* action : actions) {
    auto* button = new QPushButton(action->iconText());
    button->setObjectName(action->objectName());
    button->setMinimumHeight(2 * button->fontMetrics().height());
    QObject::connect(button, &QPushButton::clicked, action, &QAction::trigger);
    auto* about = new QLabel(action->statusTip());
    about->setForegroundRole(QPalette::PlaceholderText);
    about->setWordWrap(true);
    const int row = grid->rowCount();
    grid->addWidget(button, row, 0);
    grid->addWidget(about, row, 1);
  }
  grid->setColumnStretch(1, 1);
  QWidget* middle =
      column_of({{nullptr, 2}, title, new QLabel("See where every SM's time goes."), offers, {nullptr, 3}}, {0, 4});
  middle->setMaximumWidth(92 * middle->fontMetrics().averageCharWidth());
  QWidget* page = row_of({{nullptr, 1}, {middle, 20}, {nullptr, 1}});
  page->setBackgroundRole(QPalette::Base);
  page->setAutoFillBackground(true);
  return page;
}

}  // namespace

void MainWindow::make_tabs() {
  tabs_->setDocumentMode(true);
  QWidget* legend = timeline_->make_legend([this](const QString& role) { toggle_filter(role); });
  tabs_->addTab(column_of({{timeline_, 1}, timeline_->make_minimap(), legend}), "Timeline");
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
  toolbar->addActions({critical_path_, loaders_, fold_});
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
