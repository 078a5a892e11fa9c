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

/// Without `force` the folder must be empty or absent. With it, the files that an `earlier` call wrote are replaced or
/// removed, and all others stay where they are: one that is in the way is refused. Nothing changes before every new
/// file is on the disk, and the next call repairs what an interrupted one left.
void write_folder(const std::filesystem::path& folder, const FileTree& files, bool force,
                  std::set<std::string> earlier = {});

}  // namespace megaloom
