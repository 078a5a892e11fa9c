#pragma once

#include <span>
#include <string_view>

#include "manifest/arch.h"

namespace megaloom {

/// A card that --target and --like know by name.
struct Card {
  const char* flag;
  const char* name;  ///< as it stands within the driver's name for it
  int capability;
  int sms;
  int gigabytes;  ///< that a process can have
  double bytes_per_ns;
  double teraflops;  ///< of dense bfloat16 matmuls with float32 sums, as published

  [[nodiscard]] Arch arch() const { return arch_of(capability); }
  /// Refuses a generation that we have no code for.
  static Arch arch_of(int capability);
};

std::span<const Card> cards();
/// "h100, h200, ..."
std::string card_flags();
/// By its flag, in any letter case. Null if there is none.
const Card* find_card(std::string_view flag);
/// Of a card that --like names. Refuses an unknown one.
Arch arch_like(std::string_view flag);
/// "NVIDIA A100, 108 SMs of sm_80", as a study is stored with. Hopper goes without saying.
std::string describe_chip(const std::string& device, const Chip& chip);
Arch arch_named_in(std::string_view description);
/// The one that a GPU's name names, or else the first of its generation's kind.
const Card& nearest_card(std::string_view device, int capability = Arch().capability);

}  // namespace megaloom
