#include "core/compile.h"
#include "core/support/statistics.h"
#include "profiler/capture/timer.h"
#include "profiler/measure/cublas_products.h"
#include "profiler/measure/nccl.h"
#include "profiler/measure/profile.h"
#include "tests/gpu/gpu.h"
#include "tests/support/rank_checks.h"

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
                              {.workers = device->workers(), .arch = device->arch(), .batch = 2048});
    const std::unique_ptr<Backend> gpu = open_gpu();
    EXPECT_GT(share_of_sends_beside_products(gpu->evaluator(workload, plan)->trace(plan, {}, 1)), 0.5) << preset;
  }
}

/// One GPU can hold only a communicator of one rank, whose every collective is a copy.
struct NcclOnGpu : Gpu {
  void SetUp() override {
    Gpu::SetUp();
    if (IsSkipped()) return;
    try {
      const ToolkitLibrary library("nccl", 2);
    } catch (const EnvironmentError& error) {
      ASSERT_FALSE(is_gpu_required()) << error.what();
      GTEST_SKIP() << error.what();
    }
  }
};

TEST_F(NcclOnGpu, MovesExactlyTheValuesThatItIsGiven) {
  using enum Collective::Kind;
  constexpr std::size_t kCount = 96;
  const Nccl nccl({device.get()});
  const runtime::Buffer source(*device, 8 * kCount);
  const runtime::Buffer destination(*device, 8 * kCount);
  source.fill(0x3C);
  for (const Collective::Kind kind : {kAllReduce, kReduceScatter, kAllGather}) {
    for (const DType type : {DType::kBf16, DType::kF32}) {
      destination.fill(0);
      nccl.enqueue({kind, type, kCount}, std::array{Nccl::Ends{source.as<void>(), destination.as<void>()}});
      std::vector<std::uint8_t> actual(destination.bytes());
      device->download(destination.address(), std::as_writable_bytes(std::span(actual)));
      std::vector<std::uint8_t> expected(kCount * size_of(type), 0x3C);
      expected.resize(actual.size());
      EXPECT_EQ(actual, expected);
    }
  }
}

TEST_F(NcclOnGpu, IsCapturedBesideCublasAndTimedWithEvents) {
  const Workload workload = open_workload("qwen3-0.6b").cut(2);
  const Plan plan =
      compile(workload.graph, {{"devices", "0,0"}}, {.workers = device->workers(), .arch = device->arch()});
  const Residence residence(*device, build_for_gpu(plan), *workload.weights, {1, 1});
  const Step first_rank = record_cublas_products(std::array{RankOnGpu{device.get(), &residence.weights()}}, plan);
  // Naming it twice takes the way of several GPUs, and must give the time of one.
  const double alone = median(Timer(std::vector{device.get()}).time(first_rank, 50));
  EXPECT_NEAR(median(Timer(std::vector{device.get(), device.get()}).time(first_rank, 50)), alone, 0.3 * alone);
  constexpr double kPastAnyCard = 1e7;  // bytes per microsecond
  EXPECT_GT(alone, static_cast<double>(plan.memory.weight_bytes) / 2 / kPastAnyCard);
}

}  // namespace
}  // namespace megaloom::test
