#pragma once

#include <fmt/core.h>

#include <QString>
#include <cmath>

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
/// For a menu or a button, where "&" marks a shortcut.
QString without_mnemonics(QString text);

/// The smallest of 1, 2 or 5 times a power of ten that is at least `least`.
inline double tick_step(double least) {
  const double power = std::pow(10.0, std::floor(std::log10(least)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= least) return factor * power;
  }
  return 10 * power;
}

/// As many as tell two ticks apart.
inline int tick_decimals(double step) { return step >= 1 ? 0 : static_cast<int>(std::ceil(-std::log10(step) - 1e-9)); }

}  // namespace megaloom::gui
