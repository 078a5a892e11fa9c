#include "gui/support/theme.h"

#include <QApplication>
#include <QPalette>
#include <QToolTip>

namespace megaloom::gui {
namespace {

// The hues are Okabe and Ito's, then three of Paul Tol's: both sets stay apart under colour blindness.
constexpr Theme kLightTheme = {
    .is_dark = false,
    .canvas = {255, 255, 255},
    .text = {28, 31, 36},
    .faint_text = {98, 105, 115},
    .grid = {222, 225, 230},
    .wait = {205, 209, 215},
    .accent = {0, 114, 178},
    .error = {178, 58, 0},
    .measured = {0, 114, 178},
    .predicted = {184, 92, 0},
    .states = {{{0, 114, 178}, {230, 159, 0}, {86, 180, 233}, {110, 110, 110}, {204, 121, 167}, {255, 255, 255}}},
    .hues = {{{0, 114, 178},
              {213, 94, 0},
              {0, 158, 115},
              {230, 159, 0},
              {204, 121, 167},
              {86, 180, 233},
              {214, 200, 40},
              {51, 34, 136},
              {136, 34, 85},
              {17, 119, 51}}}};

constexpr Theme kDarkTheme = {
    .is_dark = true,
    .canvas = {24, 26, 30},
    .text = {226, 229, 233},
    .faint_text = {154, 161, 171},
    .grid = {58, 62, 69},
    .wait = {62, 66, 74},
    .accent = {86, 180, 233},
    .error = {255, 148, 96},
    .measured = {86, 180, 233},
    .predicted = {240, 174, 40},
    .states = {{{120, 196, 240}, {178, 120, 0}, {0, 96, 152}, {150, 150, 150}, {204, 121, 167}, {24, 26, 30}}},
    .hues = {{{20, 130, 200},
              {226, 106, 12},
              {0, 170, 124},
              {236, 168, 10},
              {212, 128, 174},
              {120, 200, 245},
              {240, 228, 66},
              {132, 112, 224},
              {184, 62, 122},
              {120, 170, 70}}}};

const Theme* current_theme = &kLightTheme;

QPalette palette_of(const Theme& colours) {
  const QColor window = colours.is_dark ? QColor(38, 41, 46) : QColor(243, 244, 246);
  QPalette palette(colours.is_dark ? QColor(54, 58, 65) : QColor(248, 249, 250), window);
  for (const auto role : {QPalette::WindowText, QPalette::Text, QPalette::ButtonText, QPalette::ToolTipText}) {
    palette.setColor(role, colours.text);
    palette.setColor(QPalette::Disabled, role, colours.tint(colours.text, 0.45F));
  }
  palette.setColor(QPalette::Base, colours.canvas);
  palette.setColor(QPalette::AlternateBase, colours.tint(colours.text, 0.035F));
  palette.setColor(QPalette::ToolTipBase, window);
  palette.setColor(QPalette::PlaceholderText, colours.faint_text);
  palette.setColor(QPalette::Highlight, QColor(0, 104, 166));
  palette.setColor(QPalette::HighlightedText, Qt::white);
  palette.setColor(QPalette::Link, colours.accent);
  palette.setColor(QPalette::BrightText, colours.error);
  return palette;
}

}  // namespace

QColor Theme::tint(const QColor& colour, float strength) const {
  const auto mix = [strength](float under, float over) { return under + (over - under) * strength; };
  return QColor::fromRgbF(mix(canvas.redF(), colour.redF()), mix(canvas.greenF(), colour.greenF()),
                          mix(canvas.blueF(), colour.blueF()));
}

const Theme& theme() { return *current_theme; }

void set_appearance(Appearance appearance) {
  static const bool kSystemIsDark = QApplication::palette().window().color().lightness() < 128;
  const bool is_dark = appearance == Appearance::kSystem ? kSystemIsDark : appearance == Appearance::kDark;
  current_theme = is_dark ? &kDarkTheme : &kLightTheme;
  QApplication::setPalette(palette_of(theme()));
  QToolTip::setPalette(palette_of(theme()));
}

RoleHues::RoleHues(const trace::Trace& trace, const RoleHues& earlier) {
  std::array<int, kLightTheme.hues.size()> uses{};
  std::map<std::string, int> operators;
  for (const trace::Operator& op : trace.operators) {
    const auto kept = earlier.hues_.find(op.role);
    if (++operators[op.role] == 1 && kept != earlier.hues_.end() && uses.at(kept->second) == 0)
      ++uses.at(hues_[op.role] = kept->second);
  }
  // The roles that every layer repeats fill the picture, so they get the best hues.
  for (const bool repeated : {true, false}) {
    for (const trace::Operator& op : trace.operators) {
      if (hues_.contains(op.role) || (operators[op.role] > 1) != repeated) continue;
      ++uses.at(hues_[op.role] = std::ranges::min_element(uses) - uses.begin());
    }
  }
}

QColor RoleHues::operator()(const std::string& role) const {
  const auto hue = hues_.find(role);
  return hue == hues_.end() ? theme().wait : theme().hues.at(hue->second);
}

}  // namespace megaloom::gui
