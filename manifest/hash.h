#pragma once

#include <cstdint>
#include <string_view>

namespace megaloom {

/// FNV-1a. Unlike std::hash it is the same in every build, so it may be stored.
constexpr std::uint64_t stable_hash(std::string_view text) {
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const char letter : text) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001B3;
  return hash;
}

}  // namespace megaloom
