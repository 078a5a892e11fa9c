#pragma once

#include <QColor>
#include <array>
#include <map>

#include "core/support/source.h"
#include "profiler/trace/trace.h"

namespace megaloom::gui {

enum class Appearance : std::uint8_t { kSystem, kLight, kDark };

struct Theme {
  bool is_dark;
  QColor canvas;
  QColor text;
  QColor faint_text;
  QColor grid;
  QColor wait;
  QColor accent;
  QColor error;
  QColor measured;
  QColor predicted;
  std::array<QColor, 6> states;  ///< by trace::State
  std::array<QColor, 10> hues;

  [[nodiscard]] const QColor& of(Source source) const { return source == Source::kMeasured ? measured : predicted; }
  /// That much of a colour, on the canvas.
  [[nodiscard]] QColor tint(const QColor& colour, float strength) const;
};

const Theme& theme();
void set_appearance(Appearance appearance);

/// A hue for each role.
class RoleHues {
 public:
  RoleHues() = default;
  /// Roles keep their earlier hues, so that two traces can be compared by eye.
  RoleHues(const trace::Trace& trace, const RoleHues& earlier);

  [[nodiscard]] QColor operator()(const std::string& role) const;

 private:
  std::map<std::string, std::size_t> hues_;
};

}  // namespace megaloom::gui
