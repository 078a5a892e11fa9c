#pragma once

#include <cstdint>

namespace megaloom {

/// Every time, wherever it is shown or stored, carries one of these.
enum class Source : std::uint8_t { kMeasured, kPredicted };

constexpr const char* to_text(Source source) { return source == Source::kMeasured ? "measured" : "predicted"; }

}  // namespace megaloom
