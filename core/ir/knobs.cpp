#include "core/ir/knobs.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "core/support/error.h"
#include "core/support/text.h"

namespace megaloom {

std::string to_text(const Knobs& knobs) {
  return join(knobs, " ", [](const auto& knob) { return knob.first + "=" + knob.second; });
}

std::map<std::string, std::pair<std::string, std::string>> differing_knobs(const Knobs& first, const Knobs& second) {
  std::map<std::string, std::pair<std::string, std::string>> both;
  for (const auto& [name, value] : first) both[name] = {value, "-"};
  for (const auto& [name, value] : second) both.try_emplace(name, "-", "").first->second.second = value;
  std::erase_if(both, [](const auto& knob) { return knob.second.first == knob.second.second; });
  return both;
}

Knobs resident_knobs(Knobs knobs) {
  std::erase_if(knobs, [](const auto& knob) {
    if (knob.first == "packing") return knob.second == "plain";  // which stored trials may leave unsaid
    return knob.first != "kv_page" && knob.first != "devices";
  });
  return knobs;
}

std::string KnobReader::text(const std::string& name, const char* meaning) {
  std::string value = value_of(name, "");
  if (pinned_.contains(name)) record({name, value, "", {value}, meaning});
  return value;
}

std::string KnobReader::choose(const std::string& name, const std::vector<std::string>& choices,
                               const std::string& fallback, const char* meaning) {
  std::string value = value_of(name, fallback);
  if (std::ranges::find(choices, value) == choices.end()) {
    throw InputError("knob {} cannot be '{}' here; choose from: {}", name, value, join(choices, ", "));
  }
  record({name, value, fallback, choices, meaning});
  return value;
}

bool KnobReader::flag(const std::string& name, bool fallback, const char* meaning) {
  return choose(name, {"on", "off"}, fallback ? "on" : "off", meaning) == "on";
}

int KnobReader::number(const std::string& name, const Range& range, int fallback, const char* meaning) {
  const int usual = std::clamp(fallback, range.least, range.most);
  const std::string text = value_of(name, std::to_string(usual));
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < range.least || value > range.most) {
    throw InputError("knob {} cannot be '{}' here; choose a whole number from {} to {}", name, text, range.least,
                     range.most);
  }
  std::set<int> sorted(range.worth_searching.begin(), range.worth_searching.end());
  sorted.insert({value, usual});
  std::vector<std::string> choices;
  for (const int choice : sorted) {
    if (choice >= range.least && choice <= range.most) choices.push_back(std::to_string(choice));
  }
  record({name, std::to_string(value), std::to_string(usual), choices, meaning});
  return value;
}

std::vector<Knob> KnobReader::finish() && {
  for (const auto& [name, value] : pinned_) {
    if (std::ranges::find(asked_, name, &Knob::name) != asked_.end()) continue;
    throw InputError("this plan has no knob named '{}'; it has: {}", name,
                     join(asked_, ", ", [](const Knob& knob) { return knob.name; }));
  }
  return std::move(asked_);
}

std::string KnobReader::value_of(const std::string& name, const std::string& fallback) const {
  const auto found = pinned_.find(name);
  return found == pinned_.end() ? fallback : found->second;
}

void KnobReader::record(Knob knob) {
  if (std::ranges::find(asked_, knob.name, &Knob::name) == asked_.end()) asked_.push_back(std::move(knob));
}

}  // namespace megaloom
