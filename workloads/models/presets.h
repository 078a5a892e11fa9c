#pragma once

#include <cstdint>
#include <span>

namespace megaloom {

/// The shapes of a well-known model, in the form of its config.json.
struct Preset {
  enum class Part : std::uint8_t { kWhole, kExperts, kUp, kDown };

  const char* name;
  const char* config;
  Part part = Part::kWhole;  ///< of one layer, in place of the decoder
};

std::span<const Preset> presets();

}  // namespace megaloom
