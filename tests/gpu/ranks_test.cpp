#include "core/compile.h"
#include "tests/gpu/gpu.h"
#include "tests/support/rank_checks.h"
#include "tuner/profile.h"

namespace megaloom::test {
namespace {

using RanksOnGpu = Gpu;

TEST_F(RanksOnGpu, MatchTheUnshardedReference) {
  for (int which = 0; which < kRankCases; ++which) expect_ranks_are_right(*device, build_for_gpu, which, false);
}

TEST_F(RanksOnGpu, EndEachOtherWithAMessage) { expect_lost_ranks_are_named(*device, build_for_gpu, "0,0"); }

TEST_F(RanksOnGpu, OverlapTransfersWithTheProduct) {
  for (const char* preset : {"gemm-reduce-scatter", "all-gather-gemm"}) {
    const Workload workload = open_workload(preset);
    const Plan plan = compile(workload.graph, {{"devices", "0,0"}, {"transfer_workers", "4"}},
                              {.workers = device->workers(), .batch = 2048});
    const std::unique_ptr<Backend> gpu = open_gpu();
    EXPECT_GT(share_of_sends_beside_products(gpu->evaluator(workload, plan)->trace(plan, {}, 1)), 0.5) << preset;
  }
}

}  // namespace
}  // namespace megaloom::test
