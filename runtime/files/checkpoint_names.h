#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace megaloom::runtime {

inline constexpr std::int64_t kMostFusedExperts = 512;

struct NamedPart {
  std::string name;
  std::vector<std::int64_t> shape;
  int expert = -1;  ///< if it is cut from a tensor of all experts
};

/// A checkpoint's tensor under the names that manifests use, as consecutive parts of equal size. Nothing for a tensor
/// of all experts that is not [experts, rows, columns].
std::vector<NamedPart> named_parts(const std::string& stored, const std::vector<std::int64_t>& shape);

/// Mixtral names its experts in a way of its own.
std::string usual_name(std::string name);

}  // namespace megaloom::runtime
