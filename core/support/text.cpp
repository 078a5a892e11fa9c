#include "core/support/text.h"

#include <fmt/core.h>
#include <sha2.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <numeric>
#include <span>

namespace megaloom {
namespace {

std::size_t edit_distance(std::string_view first, std::string_view second) {
  std::vector<std::size_t> row(second.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : first) {
    std::size_t diagonal = row[0]++;
    for (std::size_t at = 1; at < row.size(); ++at) {
      const std::size_t best = std::min({row[at] + 1, row[at - 1] + 1, diagonal + (letter == second[at - 1] ? 0 : 1)});
      diagonal = row[at];
      row[at] = best;
    }
  }
  return row.back();
}

}  // namespace

std::string suggestion(std::string_view word, const std::vector<std::string>& known) {
  constexpr std::size_t kLongest = 200;
  constexpr std::size_t kMostListed = 60;
  if (known.empty()) return "there are none";
  const std::string sought = lower_case(word.substr(0, kLongest));
  const auto distance = [&](const std::string& one) {
    return edit_distance(sought, lower_case(one.substr(0, kLongest)));
  };
  if (const std::string nearest = std::ranges::min(known, {}, distance);
      distance(nearest) <= std::min<std::size_t>(word.size() / 2, 2))
    return fmt::format("did you mean '{}'?", nearest);
  return "choose from: " + join(std::span(known).first(std::min(known.size(), kMostListed)), ", ") +
         (known.size() > kMostListed ? "..." : "");
}

std::string fingerprint(std::string_view text) { return fmt::format("{:016x}", stable_hash(text)); }

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

std::string shell_quoted(std::string_view text) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_-./=,:").find(static_cast<char>(letter)) != std::string::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  return "'" + join(text, "", [](char letter) { return letter == '\'' ? R"('\'')" : std::string(1, letter); }) + "'";
}

std::string markup_text(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (std::string_view("&<>\"'").find(letter) != std::string_view::npos) {
      escaped += fmt::format("&#{};", static_cast<int>(letter));
    } else {
      escaped += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
    }
  }
  return escaped;
}

std::string human_bytes(std::int64_t bytes) {
  if (bytes < 1000) return fmt::format("{} B", bytes);
  auto value = static_cast<double>(bytes);
  for (const char* unit : {"kB", "MB", "GB"}) {
    value /= 1000;
    if (value < 999.5) return fmt::format("{:.3g} {}", value, unit);
  }
  return fmt::format("{:.1f} TB", value / 1000);
}

std::string float_literal(float value) {
  std::string text = fmt::format("{}", value);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return text + "F";
}

std::string sha256(std::string_view bytes) {
  std::array<char, SHA256_DIGEST_STRING_LENGTH> digest{};
  return SHA256Data(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size(), digest.data());
}

}  // namespace megaloom
