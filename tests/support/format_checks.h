#pragma once

// Checks of weight and cache formats that run alike on the emulator and on the GPU.

#include "codegen/kernels.h"
#include "tests/support/support.h"
#include "validate/session.h"

namespace megaloom::test {

struct FormatCase {
  const char* name;
  Precision precision;
  Settings model;
  int batch;
  int sequences;
  Knobs knobs;
};

inline std::ostream& operator<<(std::ostream& stream, const FormatCase& one) { return stream << one.name; }

/// Between them: every format on both matmul tiles, with ragged rows, several pages and panels, experts and ranks.
std::vector<FormatCase> format_cases();
void expect_format_matches_the_reference(runtime::Device& device, KernelBuilder build, const FormatCase& one);

/// With outliers, zeros, subnormals and infinities among the weights, and a tensor that overflows everywhere.
void expect_lossless_packing_changes_no_bit(runtime::Device& device, KernelBuilder build, int batch);

}  // namespace megaloom::test
