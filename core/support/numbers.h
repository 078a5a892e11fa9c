#pragma once

#include <charconv>
#include <cmath>
#include <string_view>
#include <vector>

#include "core/support/error.h"

namespace megaloom {

/// A number as people write it: always decimal, and never NaN. 12.0 is a whole number. `place` begins the complaint.
template <class Number>
Number parse_number(std::string_view place, std::string_view word, Number least, Number most) {
  const auto parses_as = [digits = word.substr(word.starts_with('+') ? 1 : 0)](auto& value) {
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
    return error == std::errc() && end == digits.end();
  };
  if (Number value{}; parses_as(value) && value >= least && value <= most) return value;
  if constexpr (std::is_same_v<Number, int>) {
    if (double value = 0; parses_as(value) && value == std::floor(value) && value >= least && value <= most)
      return static_cast<int>(value);
  }
  throw InputError("{}: '{}' is not a {}number from {} to {}", place, word.substr(0, 40),
                   std::is_integral_v<Number> ? "whole " : "", least, most);
}

/// "1,2,3", "1 2 3", and the same as Python prints it: "[1, 2, 3]".
template <class Number>
std::vector<Number> parse_numbers(std::string_view place, std::string_view text, Number least, Number most) {
  constexpr const char* kSeparators = ", \t\r\n[]";
  std::vector<Number> values;
  for (std::size_t at = text.find_first_not_of(kSeparators); at != std::string_view::npos;) {
    const std::string_view word = text.substr(at, text.find_first_of(kSeparators, at) - at);
    values.push_back(parse_number(place, word, least, most));
    at = text.find_first_not_of(kSeparators, at + word.size());
  }
  return values;
}

}  // namespace megaloom
