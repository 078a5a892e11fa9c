#pragma once

#include <cstdint>
#include <functional>

namespace megaloom {

/// Calls `body` for each index below `count`, on all cores, and rethrows an exception that it throws.
void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& body);

}  // namespace megaloom
