#pragma once

#include <algorithm>
#include <utility>

#include "profiler/simulator/calibration.h"

namespace megaloom {

/// One GPU's memory, which serves the loaders' requests in order.
class SimulatedMemory {
 public:
  /// A step that streams little finds it all in L2, where the last one left it.
  SimulatedMemory(const Calibration& card, std::int64_t step_bytes)
      : bytes_per_ns_(step_bytes <= kCachedBytes ? kCacheBytesPerNs : card.bytes_per_ns) {}

  /// Returns when the last byte has been read.
  double request(double now, double bytes) { return occupy(now, bytes / bytes_per_ns_); }
  double occupy(double now, double time) {
    idle_ += std::max(now - free_, 0.0);
    return free_ = std::max(free_, now) + time;
  }

  /// How long a request would queue. Signals go the same way, and are held up by some of that.
  [[nodiscard]] double backlog(double now) const { return std::max(free_ - now, 0.0); }
  /// What more it could have read since this was last asked.
  double take_spare_bytes(double now) {
    occupy(now, 0);
    return std::exchange(idle_, 0) * bytes_per_ns_;
  }

 private:
  static constexpr std::int64_t kCachedBytes = std::int64_t{24} << 20;  // each half of L2 keeps its own copy
  static constexpr double kCacheBytesPerNs = 5500;

  double bytes_per_ns_;
  double free_ = 0;
  double idle_ = 0;
};

}  // namespace megaloom
