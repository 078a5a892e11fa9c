#include "emulator/emulated_device.h"
#include "runtime/device/cuda_driver.h"
#include "tests/support/kernel_checks.h"

namespace megaloom::test {
namespace {

TEST(Rows, OutOfRangeAreReportedAndHarmNothing) {
  expect_bad_rows_harm_nothing(*emulator::make_device(), build_for_emulator);
}

TEST(Attention, SplitsFollowTheRealLength) {
  expect_one_plan_fits_every_context(*emulator::make_device(12), build_for_emulator);
}

TEST(Driver, OnlyStickyErrorsEndTheProcess) {
  for (const CUresult sticky : {CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_LAUNCH_TIMEOUT, CUDA_ERROR_LAUNCH_FAILED})
    EXPECT_EQ(runtime::failure_of(sticky), Failure::kFault) << sticky;
  for (const CUresult other : {CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_PEER_ACCESS_NOT_ENABLED,
                               CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, CUDA_ERROR_TOO_MANY_PEERS})
    EXPECT_EQ(runtime::failure_of(other), Failure::kEnvironment) << other;
}

TEST(WaitLimit, IsASettingInSeconds) {
  const auto run_with = [](const std::string& limit) {
    return run_megaloom({"MEGALOOM_WAIT_LIMIT=" + limit, "run", fixture("models/qwen3"), "--device", "emulator",
                         "--new-tokens", "1", "--prompt-ids", "1"});
  };
  EXPECT_EQ(run_with("30.5").exit_code, 0);
  EXPECT_TRUE(contains(run_with("2s").errors, "MEGALOOM_WAIT_LIMIT must be a number of seconds"));
  EXPECT_TRUE(contains(run_with("0").errors, "wait limit"));
}

}  // namespace
}  // namespace megaloom::test
