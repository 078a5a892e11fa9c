#include "gui/timeline/selection_panel.h"

#include <QEvent>

#include "gui/timeline/descriptions.h"

namespace megaloom::gui {

SelectionPanel::SelectionPanel() {
  auto* zoom = named<QPushButton>("zoom to selection", "Zoom to it");
  auto* back = named<QPushButton>("back", "Back");
  follow_->setToolTip("Enter, or a double click on the gap");
  zoom->setToolTip("F");
  back->setToolTip("Backspace");
  buttons_ = row_of({follow_, zoom, back, {nullptr, 1}}, {3, 6});
  lay_out(this, QBoxLayout::TopToBottom, {{text_, 1}, buttons_});
  buttons_->hide();
  text_->setOpenLinks(false);
  text_->setPlaceholderText("What you click on a timeline");
  connect(follow_, &QPushButton::clicked, this, [this] { view_->follow(); });
  connect(zoom, &QPushButton::clicked, this, [this] { view_->zoom_to_selection(); });
  connect(back, &QPushButton::clicked, this, [this] { view_->go_back(); });
  connect(text_, &QTextBrowser::anchorClicked, this, [this](const QUrl& link) {
    view_->go_to(view_->frame().timeline().trace.spans.at(link.toString().toULongLong()));
  });
}

void SelectionPanel::listen_to(TimelineView& view) {
  connect(&view, &TimelineView::selected, this, [this, &view] {
    if (view.isVisible() || view_ == &view) describe(view);
  });
  connect(&view, &TimelineView::range_measured, this, [this, &view](const trace::RangeStatistics& statistics) {
    view_ = &view;
    range_ = statistics;
    refresh();
  });
}

void SelectionPanel::describe(TimelineView& view) {
  view_ = &view;
  range_.reset();
  refresh();
}

void SelectionPanel::changeEvent(QEvent* event) {
  if (event->type() == QEvent::PaletteChange) refresh();
}

void SelectionPanel::refresh() {
  buttons_->setVisible(view_ != nullptr && (range_ || view_->frame().selection.span != nullptr));
  if (view_ == nullptr || view_->is_empty()) return text_->clear();
  const Frame& frame = view_->frame();
  text_->setHtml(range_ ? describe_range(frame.timeline(), *range_)
                        : describe_selection(frame.timeline(), frame.selection));
  follow_->setText(frame.selection.is_idle() ? "Go to the last task" : "Go to the producer");
  follow_->setEnabled(frame.selection.holder() != nullptr);
}

}  // namespace megaloom::gui
