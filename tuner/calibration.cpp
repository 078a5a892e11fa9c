#include "tuner/calibration.h"

#include "core/support/error.h"
#include "core/support/text.h"

namespace megaloom {
namespace {

/// The two cards share a processor, and differ in their memory. docs/benchmarks.md says how these were found.
Calibration hopper(const char* name, std::int64_t memory_bytes, double bytes_per_ns) {
  return {.name = name,
          .workers = 132,
          .memory_bytes = memory_bytes,
          .bytes_per_ns = bytes_per_ns,
          .copy_latency = 1250,
          .launch = 3000,
          .in_data_hop = 750,
          .counter_hop = 1500,
          .kernel_hop = 1500,
          .task = 600,
          .attention_task = 1100,
          .weight_ns_per_kb = 12,
          .cache_ns_per_kb = 16,
          .token_ns_per_kb = 0.2};
}

}  // namespace

const Calibration& bundled_calibration(const std::string& target) {
  static const Calibration kH100 = hopper("H100", std::int64_t{79} << 30, 3200);
  static const Calibration kH200 = hopper("H200", std::int64_t{139} << 30, 4630);
  if (lower_case(target) == "h100") return kH100;
  if (lower_case(target) == "h200") return kH200;
  throw InputError("--target {} is not known; choose h100 or h200", target);
}

}  // namespace megaloom
