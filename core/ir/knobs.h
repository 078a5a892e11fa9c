#pragma once

#include <map>
#include <string>
#include <vector>

namespace megaloom {

/// What sets one candidate apart from another. A knob that is absent takes its default.
using Knobs = std::map<std::string, std::string>;

/// "a=1 b=2", in the order of the names.
std::string to_text(const Knobs& knobs);

/// Both values of each knob on which two candidates differ; "-" where one lacks it.
std::map<std::string, std::pair<std::string, std::string>> differing_knobs(const Knobs& first, const Knobs& second);

/// Those that decide what lies on the device. Candidates share that, so these are never searched.
Knobs resident_knobs(Knobs knobs);

/// A decision that the compiler met, and how it went.
struct Knob {
  std::string name;
  std::string value;
  std::string fallback;
  std::vector<std::string> choices;  ///< the values worth searching
  std::string meaning;
};

/// Passes ask for their knobs here, so the tuning space is whatever a compilation asked.
class KnobReader {
 public:
  explicit KnobReader(Knobs pinned) : pinned_(std::move(pinned)) {}

  std::string choose(const std::string& name, const std::vector<std::string>& choices, const std::string& fallback,
                     const char* meaning);
  bool flag(const std::string& name, bool fallback, const char* meaning);

  /// Of a knob that is never searched and is there only if it is pinned.
  std::string text(const std::string& name, const char* meaning);

  struct Range {
    int least;
    int most;
    std::vector<int> worth_searching;  ///< those outside the range are left out
  };
  int number(const std::string& name, const Range& range, int fallback, const char* meaning);

  /// Every knob asked for. Refuses a pinned knob that no pass asked for.
  std::vector<Knob> finish() &&;

 private:
  [[nodiscard]] std::string value_of(const std::string& name, const std::string& fallback) const;
  void record(Knob knob);

  Knobs pinned_;
  std::vector<Knob> asked_;
};

}  // namespace megaloom
