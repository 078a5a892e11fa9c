#pragma once

#include <span>

namespace megaloom {

/// The shapes of a well-known model, in the form of its config.json.
struct Preset {
  const char* name;
  const char* config;
  bool only_experts = false;  ///< of one layer, in place of the decoder
};

std::span<const Preset> presets();

}  // namespace megaloom
