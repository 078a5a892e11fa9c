#pragma once

#include <QBoxLayout>
#include <QWidget>

namespace megaloom::gui {

struct Placed {
  // NOLINTNEXTLINE(google-explicit-constructor)
  Placed(QWidget* placed, int stretch_factor = 0) : widget(placed), stretch(stretch_factor) {}
  QWidget* widget;  ///< none for empty space
  int stretch;
};

struct Spacing {
  int margin = 0;
  int gap = 0;
};

inline QWidget* lay_out(QWidget* parent, QBoxLayout::Direction direction, std::initializer_list<Placed> items,
                        Spacing spacing = {}) {
  auto* layout = new QBoxLayout(direction, parent);
  layout->setContentsMargins(spacing.margin, spacing.margin, spacing.margin, spacing.margin);
  layout->setSpacing(spacing.gap);
  for (const auto& [widget, stretch] : items) {
    if (widget == nullptr) {
      layout->addStretch(stretch);
    } else {
      layout->addWidget(widget, stretch);
    }
  }
  return parent;
}

inline QWidget* row_of(std::initializer_list<Placed> items, Spacing spacing = {0, 6}) {
  return lay_out(new QWidget, QBoxLayout::LeftToRight, items, spacing);
}

inline QWidget* column_of(std::initializer_list<Placed> items, Spacing spacing = {}) {
  return lay_out(new QWidget, QBoxLayout::TopToBottom, items, spacing);
}

/// The name is for tests and screen readers' scripts.
template <class Widget, class... Args>
Widget* named(const char* name, Args&&... args) {
  auto* widget = new Widget(std::forward<Args>(args)...);
  widget->setObjectName(name);
  return widget;
}

}  // namespace megaloom::gui
