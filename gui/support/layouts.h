#pragma once

#include <QBoxLayout>
#include <QFontDatabase>
#include <QLabel>
#include <QPlainTextEdit>
#include <QSplitter>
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

/// Wraps, lets its text be selected, and never takes it for markup.
inline QLabel* plain_label(const char* name = "", const QString& text = {}) {
  auto* label = named<QLabel>(name);
  label->setTextFormat(Qt::PlainText);
  label->setTextInteractionFlags(Qt::TextSelectableByMouse);
  label->setWordWrap(true);
  label->setMinimumWidth(1);  // else one long path would widen the window
  label->setText(text);
  return label;
}

inline QPlainTextEdit* code_view(const char* name, QPlainTextEdit::LineWrapMode wrap = QPlainTextEdit::NoWrap) {
  auto* view = named<QPlainTextEdit>(name);
  view->setReadOnly(true);
  view->setLineWrapMode(wrap);
  view->setFont(QFontDatabase::systemFont(QFontDatabase::FixedFont));
  return view;
}

/// In halves.
inline QSplitter* split(Qt::Orientation orientation, QWidget* first, QWidget* second) {
  auto* splitter = new QSplitter(orientation);
  splitter->addWidget(first);
  splitter->addWidget(second);
  splitter->setSizes({10'000, 10'000});
  return splitter;
}

}  // namespace megaloom::gui
