#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace megaloom {

/// The whole file, or nothing if it cannot be read.
std::optional<std::string> read_file(const std::filesystem::path& path);

/// Readers see the old contents or the new, never a part, and a replaced file keeps its mode. Devices and pipes are
/// written in place. A name that a user gave goes to write_output instead.
void write_file(const std::filesystem::path& path, std::string_view contents);

void make_folder(const std::filesystem::path& path);

/// A private folder that goes away with this object.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

/// An environment variable, unless it is unset or empty.
std::optional<std::string> environment(const char* name);

/// $XDG_CACHE_HOME, or ~/.cache, or nothing for a user with no home.
std::optional<std::filesystem::path> user_cache_folder();

}  // namespace megaloom
