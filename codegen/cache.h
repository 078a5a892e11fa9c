#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

namespace megaloom {

struct Binary {
  std::string image;
  std::string log;
  bool from_cache = false;
};

/// $MEGALOOM_CACHE, or megaloom in the user's cache folder.
std::optional<std::filesystem::path> cache_folder();

/// Changes with any file of the tile library.
const std::string& library_fingerprint();

/// Runs `build` unless this recipe (compiler, flags and source) was built before with the same tile library. Entries
/// are published by rename and checked when read. A cache that is damaged or cannot be written only costs time.
Binary cached(const std::string& recipe, const std::function<Binary()>& build);

}  // namespace megaloom
