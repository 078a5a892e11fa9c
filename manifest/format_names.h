#pragma once

#include <array>
#include <string>

#include "manifest/error.h"
#include "manifest/weight_format.h"

namespace megaloom {

inline const char* name_of(abi::Element element) {
  return std::array{"bf16", "lossless", "fp8", "int4", "nvfp4", "mxfp4"}.at(static_cast<std::size_t>(element));
}

/// "int4(1x128)": with the rows and the columns that share a scale.
inline std::string name_of(const abi::WeightFormat& format) {
  const auto size = [](int count) { return count == 0 ? "all" : std::to_string(count); };
  if (!format.is_quantized() || format.is_fp4()) return name_of(format.element);
  return concat(name_of(format.element), "(", size(format.group.rows), "x", size(format.group.columns), ")");
}

}  // namespace megaloom
