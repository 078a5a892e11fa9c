#pragma once

#include <vector>

#include "core/ir/precision.h"
#include "core/support/text.h"

namespace megaloom {

inline std::vector<std::string> quantize_choices() { return {"fp8", "int4", "mxfp4", "nvfp4"}; }
inline std::vector<std::string> kv_cache_choices() { return {Precision::kUsualCache, "fp8"}; }

/// The words of a command line that ask for it.
inline std::vector<std::string> flags_of(const Precision& precision) {
  std::vector<std::string> words;
  if (!precision.quantize.empty()) words = {"--quantize", precision.quantize};
  if (precision.kv_cache != Precision::kUsualCache) words.insert(words.end(), {"--kv-cache", precision.kv_cache});
  return words;
}

/// "qwen3-8b (int4 weights, fp8 KV cache)", or only the name.
inline std::string label_of(const std::string& name, const Precision& precision) {
  std::vector<std::string> parts;
  if (!precision.quantize.empty()) parts.push_back(precision.quantize + " weights");
  if (precision.kv_cache != Precision::kUsualCache) parts.push_back(precision.kv_cache + " KV cache");
  return parts.empty() ? name : name + " (" + join(parts, ", ") + ")";
}

}  // namespace megaloom
