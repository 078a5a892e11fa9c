#include "gui/support/text.h"

#include <cmath>

#include "core/support/log.h"

namespace megaloom::gui {

QString to_qt(std::string_view text) {
  constexpr std::size_t kLongest = 4000;
  return QString::fromStdString(one_line(text.substr(0, kLongest)) + (text.size() > kLongest ? "…" : ""));
}

std::string duration_text(double ns) {
  const double size = std::abs(ns);
  if (size < 1e3) return fmt::format("{:.0f} ns", ns);
  if (size < 1e7) return fmt::format("{:.{}f} µs", ns / 1e3, size < 1e5 ? 2 : 1);
  return fmt::format("{:.2f} ms", ns / 1e6);
}

QString plain_tooltip(const QString& text) {
  if (text.isEmpty()) return {};
  return QString(text.size() < 80 ? "<p style='white-space:pre'>" : "<p style='white-space:pre-wrap'>") +
         text.toHtmlEscaped() + "</p>";
}

QString without_mnemonics(QString text) { return text.replace('&', "&&"); }

}  // namespace megaloom::gui
