// New files are drafted inside the folder and renamed into place one by one. So the folder itself, which may be a mount
// point, and whatever else it holds never move.

#include "core/support/folder.h"

#include <dirent.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <memory>

#include "core/support/error.h"
#include "core/support/files.h"
#include "core/support/text.h"

namespace megaloom {
namespace fs = std::filesystem;
namespace {

constexpr const char* kDrafts = ".megaloom-drafts";
/// Lists the files that are ours, for as long as old and new ones are mixed.
constexpr const char* kJournal = ".megaloom-unfinished";

fs::path real_folder(const fs::path& folder) {
  std::error_code ignored;
  const fs::path real = fs::weakly_canonical(fs::absolute(folder), ignored);
  return real.has_filename() ? real : real.parent_path();
}

bool is_vacant(const fs::path& folder) {
  std::error_code ignored;
  return std::ranges::all_of(fs::directory_iterator(folder, ignored), [](const fs::path& entry) {
    return entry.filename() == kDrafts || entry.filename() == "lost+found";
  });
}

void refuse_collisions(const fs::path& folder, const FileTree& files, const std::set<std::string>& ours) {
  for (const auto& [name, contents] : files) {
    for (fs::path part = name; !part.empty(); part = part.parent_path()) {
      const bool is_fine = fs::is_directory(folder / part) ? part != name : ours.contains(part);
      if (is_fine || !fs::exists(fs::symlink_status(folder / part))) continue;
      throw InputError("{}: is in the way, and Megaloom did not write it; move it, or name another folder",
                       (folder / part).string());
    }
  }
}

void swap_in(const fs::path& folder, const FileTree& files, std::set<std::string> ours) {
  for (const auto& [name, contents] : files) ours.insert(name);
  write_file(folder / kJournal, join(ours, "\n"));
  for (const std::string& name : ours) {
    if (files.contains(name) || fs::is_directory(folder / name)) continue;
    // With the folders that it leaves empty.
    for (fs::path part = name; !part.empty() && (part == name ? unlink : rmdir)((folder / part).c_str()) == 0;)
      part = part.parent_path();
  }
  for (const auto& [name, contents] : files) {
    const fs::path draft = folder / kDrafts / name;
    if (fs::exists(folder / name)) fs::permissions(draft, fs::status(folder / name).permissions());
    make_folder((folder / name).parent_path());
    fs::rename(draft, folder / name);
  }
  fs::remove(folder / kJournal);
}

}  // namespace

void check_folder(const fs::path& folder, const std::vector<std::string>& inputs, bool force) {
  fs::path real = real_folder(folder);
  std::error_code ignored;
  const auto holds = [&](const fs::path& other) {
    return fs::exists(other, ignored) && std::ranges::mismatch(real, real_folder(other)).in1 == real.end();
  };
  if (folder.empty() || holds(".") || std::ranges::any_of(inputs, holds)) {
    throw InputError("'{}' holds the working folder or one of this command's inputs; name a folder of its own",
                     folder.string());
  }
  if (fs::exists(real, ignored) && !fs::is_directory(real, ignored))
    throw InputError("{}: is a file; name a folder", folder.string());
  if (!force && !is_vacant(real))
    throw InputError("{}: is not empty; name a new folder, or add --force", folder.string());
  while (!fs::exists(real, ignored) && real.has_relative_path()) real = real.parent_path();
  if (access((real / ".").c_str(), W_OK) != 0)
    throw InputError("{}: cannot be written: {}", folder.string(), std::generic_category().message(errno));
}

void write_folder(const fs::path& folder, const FileTree& files, bool force, std::set<std::string> earlier) {
  const bool is_new = !fs::exists(folder);
  make_folder(folder);
  const std::unique_ptr<DIR, int (*)(DIR*)> lock(opendir(folder.c_str()), closedir);
  if (lock && flock(dirfd(lock.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    throw InputError("{}: another command is writing this folder", folder.string());
  check_folder(folder, {}, force);

  std::ifstream journal(folder / kJournal);
  for (std::string name; std::getline(journal, name);) earlier.insert(name);
  std::erase_if(earlier, [](const fs::path& name) { return name.is_absolute() || std::ranges::count(name, "..") > 0; });
  const auto tidy = [&] {
    std::error_code ignored;
    fs::remove_all(folder / kDrafts, ignored);
    if (is_new) rmdir(folder.c_str());  // unless it was filled
  };
  try {
    refuse_collisions(folder, files, earlier);
    for (const auto& [name, contents] : files) {
      make_folder((folder / kDrafts / name).parent_path());
      write_file(folder / kDrafts / name, contents);
    }
    swap_in(folder, files, std::move(earlier));
  } catch (const fs::filesystem_error& failure) {
    tidy();
    throw InputError("{}: cannot be written: {}", folder.string(), failure.what());
  } catch (const Error&) {
    tidy();
    throw;
  }
  tidy();
}

}  // namespace megaloom
