#pragma once

#include <span>

namespace megaloom {

struct EmbeddedFile {
  const char* path;  ///< as it is included
  const char* contents;
};

/// The tile library and the emulator's primitives, as they were when Megaloom was built.
std::span<const EmbeddedFile> embedded_files();

}  // namespace megaloom
