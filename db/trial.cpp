#include "db/trial.h"

#include <array>

namespace megaloom {

const char* to_text(Verdict verdict) {
  constexpr std::array kNames = {"ok", "compile_error", "wrong_result", "hang", "fault"};
  return kNames.at(static_cast<std::size_t>(verdict));
}

}  // namespace megaloom
