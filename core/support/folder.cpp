#include "core/support/folder.h"

#include <unistd.h>

#include <algorithm>

#include "core/support/error.h"
#include "core/support/files.h"

namespace megaloom {
namespace {

using Path = std::filesystem::path;

Path real_folder(const Path& folder) {
  std::error_code ignored;
  const Path real = std::filesystem::weakly_canonical(std::filesystem::absolute(folder), ignored);
  return real.has_filename() ? real : real.parent_path();
}

bool is_real_folder(const Path& path) { return std::filesystem::is_directory(std::filesystem::symlink_status(path)); }

/// Moves what `old` holds and `now` lacks.
void carry_over(const Path& old, const Path& now, const Path& within, const std::set<std::string>& outdated) {
  for (const Path& entry : std::vector<Path>(std::filesystem::directory_iterator(old / within), {})) {
    const Path name = within / entry.filename();
    const bool holds_outdated =
        std::ranges::any_of(outdated, [&](const std::string& one) { return one.starts_with(name.string() + "/"); });
    if (is_real_folder(entry) &&
        (is_real_folder(now / name) || (holds_outdated && std::filesystem::create_directory(now / name)))) {
      carry_over(old, now, name, outdated);
      if (std::filesystem::is_empty(now / name)) std::filesystem::remove(now / name);
    } else if (!outdated.contains(name) && !std::filesystem::exists(now / name)) {
      std::filesystem::rename(entry, now / name);
    }
  }
}

}  // namespace

void check_folder(const Path& folder, const std::vector<std::string>& inputs, bool force) {
  const Path real = real_folder(folder);
  std::error_code ignored;
  const auto holds = [&](const Path& other) {
    return std::filesystem::exists(other, ignored) && std::ranges::mismatch(real, real_folder(other)).in1 == real.end();
  };
  if (folder.empty() || holds(".") || std::ranges::any_of(inputs, holds)) {
    throw InputError("'{}' holds the working folder or one of this command's inputs; name a folder of its own",
                     folder.string());
  }
  if (std::filesystem::exists(real, ignored)) {
    if (!std::filesystem::is_directory(real, ignored))
      throw InputError("{}: is a file; name a folder", folder.string());
    if (!force && !std::filesystem::is_empty(real, ignored))
      throw InputError("{}: is not empty; name a new folder, or add --force", folder.string());
  }
  Path parent = real.parent_path();
  while (!std::filesystem::exists(parent, ignored) && parent.has_relative_path()) parent = parent.parent_path();
  if (access((parent / ".").c_str(), W_OK) != 0)
    throw InputError("{}: cannot be written: {}", folder.string(), std::generic_category().message(errno));
}

void write_folder(const Path& folder, const FileTree& files, bool force, const std::set<std::string>& outdated) {
  check_folder(folder, {}, force);
  const Path real = real_folder(folder);
  const Path draft = fmt::format("{}.{}.part", real.string(), getpid());
  const Path old = fmt::format("{}.{}.old", real.string(), getpid());
  std::error_code error;
  try {
    for (const auto& [name, contents] : files) {
      make_folder((draft / name).parent_path());
      write_file(draft / name, contents);
    }
    if (force && std::filesystem::exists(real)) std::filesystem::rename(real, old);
    std::filesystem::rename(draft, real);  // which replaces an empty folder and no other
  } catch (const std::exception& failure) {
    std::filesystem::remove_all(draft, error);
    if (force) std::filesystem::rename(old, real, error);
    if (dynamic_cast<const Error*>(&failure) != nullptr) throw;
    throw InputError("{}: cannot be replaced: {}", folder.string(), failure.what());
  }
  if (!force || !std::filesystem::exists(old)) return;
  try {
    carry_over(old, real, {}, outdated);
    std::filesystem::remove_all(old);
  } catch (const std::filesystem::filesystem_error& failure) {
    throw EnvironmentError("{} was written, but some of its earlier files are still in {}: {}", folder.string(),
                           old.string(), failure.code().message());
  }
}

}  // namespace megaloom
