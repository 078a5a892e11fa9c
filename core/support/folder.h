#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace megaloom {

/// Contents by relative path.
using FileTree = std::map<std::string, std::string>;

/// Fails now where write_folder would after a long computation, and where the folder holds one of the inputs or is
/// where we stand.
void check_folder(const std::filesystem::path& folder, const std::vector<std::string>& inputs, bool force);

/// Readers see all of the new files or none. Without `force` the folder must be empty or absent. With it, what the
/// folder holds stays, except for files that are written anew or `outdated`.
void write_folder(const std::filesystem::path& folder, const FileTree& files, bool force,
                  const std::set<std::string>& outdated = {});

}  // namespace megaloom
