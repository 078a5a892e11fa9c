#include "gui/timeline/timeline_pane.h"

#include <QEvent>
#include <QLabel>

#include "gui/support/headline.h"
#include "gui/support/layouts.h"
#include "gui/support/text.h"
#include "gui/timeline/descriptions.h"
#include "gui/timeline/minimap.h"

namespace megaloom::gui {

TimelinePane::TimelinePane(const char* name, Parts parts)
    : headline_(new Headline), view_(named<TimelineView>(name)), legend_(named<QLabel>("legend")) {
  auto* minimap = new Minimap(*view_);
  lay_out(this, QBoxLayout::TopToBottom, {headline_, {view_, 1}, minimap, legend_});
  if (!parts.minimap) minimap->hide();
  if (!parts.legend) legend_->hide();
  legend_->setTextFormat(Qt::RichText);
  legend_->setWordWrap(true);
  legend_->setMinimumWidth(1);
  legend_->setContentsMargins(6, 2, 6, 3);
  legend_->setBackgroundRole(QPalette::Base);
  legend_->setAutoFillBackground(true);
  connect(legend_, &QLabel::linkActivated, this, [this](const QString& role) {
    Q_EMIT role_clicked(to_qt(view_->frame().timeline().analysis.roles.at(role.toUInt()).name));
  });
}

void TimelinePane::set_shown(const Shown& shown, bool keeps_place) {
  headline_->set(*shown.timeline, shown.name);
  view_->set_shown(shown, keeps_place);
  update_legend();
}

void TimelinePane::set_display(const Display& display) {
  view_->set_display(display);
  update_legend();
}

void TimelinePane::set_message(const QString& text) {
  headline_->set(std::nullopt, text);
  view_->set_shown({});
  update_legend();
}

void TimelinePane::changeEvent(QEvent* event) {
  if (event->type() == QEvent::PaletteChange) update_legend();
}

void TimelinePane::update_legend() { legend_->setText(view_->is_empty() ? "" : legend_of(view_->frame())); }

}  // namespace megaloom::gui
