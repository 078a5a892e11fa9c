#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "runtime/toolkit_library.h"

namespace megaloom {

/// One kernel, or one whole graph.
struct GpuActivity {
  std::uint32_t launch = 0;  ///< grows in the order of the launches
  std::uint64_t start_ns = 0;
  std::uint64_t end_ns = 0;

  [[nodiscard]] bool is_timed() const { return start_ns != 0 && end_ns > start_ns; }
};

/// CUPTI's activity records. Throws an EnvironmentError if it is missing or refuses, as it does under Nsight.
class CuptiActivity {
 public:
  CuptiActivity();

  /// What the GPU did for `work`, which must end by synchronizing. In the order of the launches.
  std::vector<GpuActivity> record(const std::function<void()>& work);

 private:
  void enable(bool on) const;

  ToolkitLibrary library_;
};

}  // namespace megaloom
