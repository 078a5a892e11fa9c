#pragma once

#include <fmt/core.h>

#include <QString>

class QLabel;

namespace megaloom::gui {

/// On one line, and cut short if it is absurdly long.
QString to_qt(std::string_view text);

/// Unlike QString::arg, it never looks for placeholders in an argument.
template <class... Args>
QString formatted(fmt::format_string<Args...> format, Args&&... args) {
  return to_qt(fmt::format(format, std::forward<Args>(args)...));
}

/// "640 ns", "3.42 µs", "1.204 ms"
std::string duration_text(double ns);

// Qt takes text for markup if it looks like markup, and names come from other people's files.

QString plain_tooltip(const QString& text);
/// Wraps, and lets its text be selected.
QLabel* plain_label(const QString& text = {});
/// For a menu or a button, where "&" marks a shortcut.
QString without_mnemonics(QString text);

}  // namespace megaloom::gui
