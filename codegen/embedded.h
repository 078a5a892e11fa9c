#pragma once

#include <span>

namespace megaloom {

struct EmbeddedFile {
  const char* path;  ///< as it is included
  const char* contents;
};

/// The tile library and the emulator's primitives, as they were when Megaloom was built.
std::span<const EmbeddedFile> embedded_files();

/// Changes with any source file that decides what a plan is, or what it is predicted to cost.
const char* generator_fingerprint();

}  // namespace megaloom
