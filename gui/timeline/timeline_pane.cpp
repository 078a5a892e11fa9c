#include "gui/timeline/timeline_pane.h"

#include "gui/support/headline.h"
#include "gui/support/layouts.h"

namespace megaloom::gui {

TimelinePane::TimelinePane(const char* name) : headline_(new Headline), view_(named<TimelineView>(name)) {
  lay_out(this, QBoxLayout::TopToBottom, {headline_, {view_, 1}});
}

void TimelinePane::set_shown(const Shown& shown, bool keeps_place) {
  headline_->set(*shown.timeline, shown.name);
  view_->set_shown(shown, keeps_place);
}

void TimelinePane::set_message(const QString& text) {
  headline_->set(std::nullopt, text);
  view_->set_shown({});
}

}  // namespace megaloom::gui
