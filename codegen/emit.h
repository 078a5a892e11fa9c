#pragma once

#include <string>

#include "core/ir/plan.h"

namespace megaloom {

/// The distinct tiles of a plan, in the order of the kernel's dispatch.
struct TileTable {
  explicit TileTable(const Plan& plan);

  struct Entry {
    Tile tile;
    std::string name;   ///< an identifier made of the first role that uses it
    std::string entry;  ///< the kernel that runs it
  };
  std::vector<Entry> entries;
  std::vector<int> of_grid;
};

/// The lines with which a source says what its card lacks.
std::string emit_arch(const Arch& arch);

/// The kernel's source: constants, a configuration per tile and a dispatch. Queues and worker counts are data, so many
/// plans share one source.
std::string emit_source(const Plan& plan, bool trace = false);

/// If a source that failed to compile holds custom tiles, throws the log's first error as the user's.
void blame_custom_tiles(const std::string& source, const std::string& log);

}  // namespace megaloom
