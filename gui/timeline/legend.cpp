#include "gui/timeline/legend.h"

#include <QEvent>

#include "gui/support/text.h"
#include "gui/timeline/descriptions.h"
#include "gui/timeline/timeline_view.h"

namespace megaloom::gui {

Legend::Legend(TimelineView& view) : view_(view) {
  setObjectName("legend");
  setTextFormat(Qt::RichText);
  setWordWrap(true);
  setMinimumWidth(1);
  setContentsMargins(6, 2, 6, 3);
  setBackgroundRole(QPalette::Base);
  setAutoFillBackground(true);
  connect(&view, &TimelineView::restyled, this, &Legend::refresh);
  connect(this, &QLabel::linkActivated, this, [this](const QString& role) {
    Q_EMIT role_clicked(to_qt(view_.frame().timeline().analysis.roles.at(role.toUInt()).name));
  });
}

void Legend::changeEvent(QEvent* event) {
  if (event->type() == QEvent::PaletteChange) refresh();
  QLabel::changeEvent(event);
}

void Legend::refresh() { setText(view_.is_empty() ? "" : legend_of(view_.frame())); }

}  // namespace megaloom::gui
