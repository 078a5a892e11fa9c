#include "core/support/files.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "core/support/error.h"

namespace megaloom {
namespace fs = std::filesystem;
namespace {

[[noreturn]] void cannot_write(const fs::path& path, std::error_code cause) {
  const bool disk_full = cause.value() == ENOSPC || cause.value() == EDQUOT;
  throw Error(disk_full ? Failure::kEnvironment : Failure::kInput,
              fmt::format("{}: cannot be written: {}", path.string(), cause.message()));
}

std::error_code write_in_place(const fs::path& path, std::string_view contents) {
  std::ofstream file(path, std::ios::binary);
  file.write(contents.data(), static_cast<std::streamsize>(contents.size()));
  file.close();
  return file ? std::error_code() : std::error_code(errno, std::generic_category());
}

}  // namespace

std::optional<std::string> read_file(const fs::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) return std::nullopt;
  std::ostringstream contents;
  contents << file.rdbuf();
  return std::move(contents).str();
}

void write_file(const fs::path& path, std::string_view contents) {
  std::error_code ignored;
  if (fs::is_other(path, ignored) || fs::is_symlink(path, ignored)) {
    if (const std::error_code error = write_in_place(path, contents)) cannot_write(path, error);
    return;
  }
  static std::atomic<int> drafts = 0;
  const fs::path draft = fmt::format("{}.{}-{}.part", path.string(), getpid(), drafts++);
  std::error_code error = write_in_place(draft, contents);
  if (!error) fs::rename(draft, path, error);
  if (error) {
    fs::remove(draft, ignored);
    cannot_write(path, error);
  }
}

void check_outputs(const std::vector<std::string>& outputs, std::vector<std::string> inputs) {
  std::error_code ignored;
  const auto resolve = [&](const fs::path& path) { return fs::weakly_canonical(fs::path(".") / path, ignored); };
  for (const std::string& path : outputs) {
    if (path.empty() || fs::is_other(path, ignored)) continue;
    if (fs::is_directory(path, ignored)) cannot_write(path, std::make_error_code(std::errc::is_a_directory));
    const fs::path decisive = fs::exists(path, ignored) ? fs::path(path) : (fs::path(".") / path).parent_path();
    if (access(decisive.c_str(), W_OK) != 0) cannot_write(path, {errno, std::generic_category()});
    for (const std::string& other : inputs) {
      if (resolve(other) != resolve(path)) continue;
      throw InputError("{}: this command already reads or writes that file; choose another name", path);
    }
    inputs.push_back(path);
  }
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
