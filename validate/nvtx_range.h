#pragma once

#include <nvtx3/nvToolsExt.h>

namespace megaloom {

/// Names a phase in Nsight's timeline. With no tool attached it costs a branch.
class NvtxRange {
 public:
  explicit NvtxRange(const char* name) { nvtxRangePushA(name); }
  ~NvtxRange() { nvtxRangePop(); }
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
};

}  // namespace megaloom
