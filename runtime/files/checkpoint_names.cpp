#include "runtime/files/checkpoint_names.h"

#include <array>
#include <string_view>

namespace megaloom::runtime {

std::string usual_name(std::string name) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kOfMixtral = {
      {{".block_sparse_moe.", ".mlp."}, {".w1.", ".gate_proj."}, {".w2.", ".down_proj."}, {".w3.", ".up_proj."}}};
  for (const auto& [stored, usual] : kOfMixtral) {
    if (const std::size_t at = name.find(stored); at != std::string::npos) name.replace(at, stored.size(), usual);
  }
  return name;
}

std::vector<NamedPart> named_parts(const std::string& stored, const std::vector<std::int64_t>& shape) {
  const std::string name = usual_name(stored);
  const bool is_gated = name.ends_with("experts.gate_up_proj");
  if (!is_gated && !name.ends_with("experts.down_proj")) return {{name, shape}};

  const std::vector<const char*> halves = is_gated ? std::vector{"gate", "up"} : std::vector{"down"};
  if (shape.size() != 3 || shape[0] > kMostFusedExperts || shape[1] % std::ssize(halves) != 0) return {};
  std::vector<NamedPart> parts;
  for (int expert = 0; expert < shape[0]; ++expert) {
    for (const char* half : halves) {
      parts.push_back({name.substr(0, name.rfind('.') + 1) + std::to_string(expert) + "." + half + "_proj.weight",
                       {shape[1] / std::ssize(halves), shape[2]},
                       expert});
    }
  }
  return parts;
}

}  // namespace megaloom::runtime
