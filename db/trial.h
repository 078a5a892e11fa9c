#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/ir/knobs.h"
#include "core/support/source.h"

namespace megaloom {

/// Everything that a time depends on, apart from the knobs. No path or model name is part of it.
struct Study {
  std::string graph;  ///< a fingerprint of its operators and shapes
  int batch = 0;
  int context = 0;
  std::string device;
  std::string toolchain;
  std::string generator;
  Source source = Source::kPredicted;
};

enum class Verdict : std::uint8_t { kOk, kCompileError, kWrongResult, kHang, kFault };
const char* to_text(Verdict verdict);

struct Trial {
  Knobs knobs;
  Verdict verdict = Verdict::kOk;
  std::string detail;              ///< why it failed
  std::vector<double> samples_us;  ///< none unless it is ok
};

}  // namespace megaloom
