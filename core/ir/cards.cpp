#include "core/ir/cards.h"

#include "core/support/error.h"
#include "core/support/text.h"

namespace megaloom {

namespace {

/// Of the published bandwidth: what a stream is assumed to reach on a card that nobody has measured.
constexpr double kReached = 0.92;

constexpr auto kCards = std::to_array<Card>({
    {"h100", "H100", 90, 132, 79, 3200, 989},
    {"h200", "H200", 90, 132, 139, 4600, 989},
    {"a100", "A100", 80, 108, 79, kReached * 2039, 312},
    {"rtx4090", "RTX 4090", 89, 128, 23, kReached * 1008, 165},
    {"l40s", "L40S", 89, 142, 44, kReached * 864, 362},
    {"rtx5090", "RTX 5090", 120, 170, 31, kReached * 1792, 210},
    {"b200", "B200", 100, 148, 178, kReached * 7700, 2250},
});

}  // namespace

Arch Card::arch_of(int capability) {
  if (const std::optional<Arch> arch = find_arch(capability)) return *arch;
  throw InputError("compute capability {} is not supported; this Megaloom has code for {}", dotted(capability),
                   known_capabilities());
}

std::span<const Card> cards() { return kCards; }

std::string card_flags() {
  return join(kCards, ", ", [](const Card& card) { return std::string(card.flag); });
}

const Card* find_card(std::string_view flag) {
  const auto* found = std::ranges::find(kCards, lower_case(std::string(flag)), &Card::flag);
  return found == kCards.end() ? nullptr : found;
}

Arch arch_like(std::string_view flag) {
  if (const Card* card = find_card(flag)) return card->arch();
  throw InputError("--like {} is not known; choose from {}", flag, card_flags());
}

std::string describe_chip(const std::string& device, const Chip& chip) {
  return fmt::format("{}, {} SMs{}", device, chip.workers, chip.arch == Arch() ? "" : " of " + chip.arch.name());
}

Arch arch_named_in(std::string_view description) {
  const auto* named =
      std::ranges::find_if(kArchs, [=](const Arch& arch) { return description.ends_with(" of " + arch.name()); });
  return named != kArchs.end() ? *named : Arch();
}

const Card& nearest_card(std::string_view device, int capability) {
  const Arch arch = Card::arch_of(capability);
  return *std::ranges::max_element(kCards, {}, [&](const Card& card) {
    const Arch own = card.arch();
    return std::pair(own.shared_bytes == arch.shared_bytes && own.has_wgmma == arch.has_wgmma &&
                         own.has_bulk_copy == arch.has_bulk_copy,
                     device.find(card.name) != std::string_view::npos);
  });
}

}  // namespace megaloom
