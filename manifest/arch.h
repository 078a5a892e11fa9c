#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>

namespace megaloom {

/// What a generation of cards offers a kernel. The default is Hopper.
struct Arch {
  int capability = 90;            ///< 86 for 8.6
  int shared_bytes = 227 * 1024;  ///< that one block may take
  bool has_bulk_copy = true;
  bool overlaps_launches = true;  ///< programmatic dependent launch
  bool trades_registers = true;   ///< between a block's warps
  bool has_wgmma = true;
  int stand_in = 0;  ///< the capability of another GPU that runs this code in its place, or 0

  /// Whether the ring and the largest tiles would crowd each other out.
  [[nodiscard]] bool is_small() const { return shared_bytes < 128 * 1024; }
  /// Whether our own kernels have been checked on such a card.
  [[nodiscard]] bool is_proven() const { return capability == Arch().capability; }
  /// Of the GPU that runs the code.
  [[nodiscard]] int real_capability() const { return stand_in > 0 ? stand_in : capability; }
  /// "sm_86", or "sm_90a" where its code runs on no other generation.
  [[nodiscard]] std::string name() const { return "sm_" + std::to_string(capability) + (trades_registers ? "a" : ""); }
  /// Whether it loads a cubin that was compiled for `built`.
  [[nodiscard]] bool loads(const Arch& built) const {
    const bool is_successor = !built.trades_registers && capability / 10 == built.capability / 10;
    return shared_bytes >= built.shared_bytes &&
           (capability == built.capability || (is_successor && capability > built.capability));
  }
  bool operator==(const Arch&) const = default;
};

inline constexpr auto kArchs = std::to_array<Arch>({
    {80, 163 * 1024, false, false, false, false},
    {86, 99 * 1024, false, false, false, false},
    {89, 99 * 1024, false, false, false, false},
    {90, 227 * 1024, true, true, true, true},
    {100, 227 * 1024, true, true, true, false},
    {103, 227 * 1024, true, true, true, false},
    {120, 99 * 1024, true, true, true, false},
    {121, 99 * 1024, true, true, true, false},
});

inline std::optional<Arch> find_arch(int capability) {
  const auto* found = std::ranges::find(kArchs, capability, &Arch::capability);
  return found == kArchs.end() ? std::nullopt : std::optional(*found);
}

/// "8.6"
inline std::string dotted(int capability) {
  return std::to_string(capability / 10) + "." + std::to_string(capability % 10);
}

/// "8.0, 8.6, ..."
inline std::string known_capabilities() {
  std::string list;
  for (const Arch& arch : kArchs) list += (list.empty() ? "" : ", ") + dotted(arch.capability);
  return list;
}

/// All of a GPU that a plan depends on.
struct Chip {
  int workers = 132;  ///< one per SM
  Arch arch;

  bool operator==(const Chip&) const = default;
};

}  // namespace megaloom
