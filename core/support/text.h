#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "manifest/hash.h"

namespace megaloom {

/// Its stable_hash, as 16 hexadecimal digits.
std::string fingerprint(std::string_view text);
/// As sha256sum prints it.
std::string sha256(std::string_view bytes);

std::string lower_case(std::string_view text);
/// One word of a POSIX shell, whatever the text holds.
std::string shell_quoted(std::string_view text);
/// Text for HTML or XML, in an element or a quoted attribute.
std::string markup_text(std::string_view text);
/// Decimal units: "2.48 GB".
std::string human_bytes(std::int64_t bytes);
/// A float literal of C++ that reads back to the same bits.
std::string float_literal(float value);

/// "did you mean 'inputs'?" if one of the known words is near, and otherwise the first of them.
std::string suggestion(std::string_view word, const std::vector<std::string>& known);

template <class Range, class Format>
std::string join(const Range& items, std::string_view separator, Format format) {
  std::string text;
  std::string_view gap;
  for (const auto& item : items) {
    text.append(gap).append(format(item));
    gap = separator;
  }
  return text;
}

template <class Range>
std::string join(const Range& items, std::string_view separator) {
  return join(items, separator, [](const auto& item) {
    if constexpr (std::is_arithmetic_v<std::decay_t<decltype(item)>>) {
      return std::to_string(item);
    } else {
      return std::string(item);
    }
  });
}

}  // namespace megaloom
