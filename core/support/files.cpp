#include "core/support/files.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <tuple>

#include "core/support/error.h"

namespace megaloom {
namespace fs = std::filesystem;
namespace {

[[noreturn]] void cannot_write(const fs::path& path, std::error_code cause) {
  const bool disk_full = cause.value() == ENOSPC || cause.value() == EDQUOT;
  throw Error(disk_full ? Failure::kEnvironment : Failure::kInput,
              fmt::format("{}: cannot be written: {}", path.string(), cause.message()));
}

/// With a `model`, the file gets its owner and mode before it holds anything.
std::error_code write_in_place(const fs::path& path, std::string_view contents, const struct stat* model = nullptr) {
  std::FILE* file = std::fopen(path.c_str(), "wbe");
  if (file == nullptr) return {errno, std::generic_category()};
  if (model != nullptr) {
    // Only root may give a file away, but anyone may keep it in a group of theirs.
    std::ignore = fchown(fileno(file), geteuid() == 0 ? model->st_uid : geteuid(), model->st_gid);
    fchmod(fileno(file), model->st_mode);
  }
  const bool is_whole = contents.empty() || std::fwrite(contents.data(), contents.size(), 1, file) == 1;
  return std::fclose(file) == 0 && is_whole ? std::error_code() : std::error_code(errno, std::generic_category());
}

}  // namespace

std::optional<std::string> read_file(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string contents;
  for (std::array<char, 1 << 14> block{}; file.read(block.data(), block.size()).gcount() > 0;)
    contents.append(block.data(), file.gcount());
  return file.eof() ? std::optional(std::move(contents)) : std::nullopt;
}

void write_file(const fs::path& path, std::string_view contents) {
  struct stat old = {};
  const bool exists = lstat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    if (const std::error_code error = write_in_place(path, contents)) cannot_write(path, error);
    return;
  }
  static std::atomic<int> drafts = 0;
  const fs::path draft = fmt::format("{}.{}-{}.part", path.string(), getpid(), drafts++);
  std::error_code error = write_in_place(draft, contents, exists ? &old : nullptr);
  if (!error) fs::rename(draft, path, error);
  if (!error) return;
  std::remove(draft.c_str());
  // A file that is mounted into a container cannot be renamed over.
  if (error == std::errc::device_or_resource_busy) error = write_in_place(path, contents);
  if (error) cannot_write(path, error);
}

void make_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) cannot_write(path, error);
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = environment("TMPDIR").value_or("/tmp") + "/megaloom-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) {
    throw EnvironmentError("{}: cannot be created: {}; set TMPDIR", pattern, std::generic_category().message(errno));
  }
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<fs::path> user_cache_folder() {
  if (const auto folder = environment("XDG_CACHE_HOME")) return *folder;
  if (const auto home = environment("HOME")) return fs::path(*home) / ".cache";
  return std::nullopt;
}

}  // namespace megaloom
