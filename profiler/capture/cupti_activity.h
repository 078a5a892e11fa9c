#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace megaloom {

/// One kernel, one copy, or one whole graph.
struct GpuActivity {
  bool is_copy = false;
  std::string name;
  std::uint32_t launch = 0;  ///< grows in the order of the launches; the kernels of a graph share it
  std::uint64_t start_ns = 0;
  std::uint64_t end_ns = 0;

  [[nodiscard]] bool is_timed() const { return start_ns != 0 && end_ns > start_ns; }
};

/// CUPTI's activity records, collected for as long as this lives. Throws an EnvironmentError if CUPTI is missing or
/// refuses, as it does under Nsight.
class CuptiActivity {
 public:
  CuptiActivity();
  ~CuptiActivity();
  CuptiActivity(const CuptiActivity&) = delete;
  CuptiActivity& operator=(const CuptiActivity&) = delete;

  /// What the GPU did for `work`, which must end by synchronizing. In the order of the launches.
  static std::vector<GpuActivity> record(const std::function<void()>& work);

  /// Graphs are traced whole at first, because a record for each of their kernels slows them. This holds for graphs
  /// that are made after it.
  static void look_inside_graphs();
};

}  // namespace megaloom
