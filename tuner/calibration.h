#pragma once

#include <cstdint>
#include <string>

namespace megaloom {

/// What the simulator knows of a card. Times are nanoseconds.
struct Calibration {
  std::string name;
  int workers = 0;
  std::int64_t memory_bytes = 0;
  double bytes_per_ns = 0;
  double copy_latency = 0;
  double launch = 0;
  /// From a producer's last store until its consumer has the data.
  double in_data_hop = 0;
  double counter_hop = 0;
  double kernel_hop = 0;
  double task = 0;            ///< a task's work outside its pages
  double attention_task = 0;  ///< the same for attention
  double weight_ns_per_kb = 0;
  double cache_ns_per_kb = 0;
  double token_ns_per_kb = 0;  ///< the tensor cores' time on a kilobyte of weights, for each token
};

/// "h100" or "h200".
const Calibration& bundled_calibration(const std::string& target);

}  // namespace megaloom
