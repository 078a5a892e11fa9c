#include <gtest/gtest.h>

#include "emulator/emulated_device.h"
#include "tests/support/sampling_checks.h"

namespace megaloom::test {
namespace {

TEST(Sampling, IsExactOnAnyLogits) { expect_exact_draws(*emulator::make_device(7), build_for_emulator, 3001, 1); }

TEST(Sampling, IsExactWhereAThreadHoldsSeveralDigests) {
  expect_exact_draws(*emulator::make_device(5), build_for_emulator, 33'000, 19);
}

TEST(Sampling, IsExactUnderEverySchedulerAndLaunch) {
  for (const Knobs& knobs :
       {Knobs{{"scheduler", "dynamic"}}, Knobs{{"signal", "counter"}}, Knobs{{"launch", "graph"}}}) {
    SCOPED_TRACE(to_text(knobs));
    expect_exact_draws(*emulator::make_device(16), build_for_emulator, 803, 8, knobs);
  }
}

TEST(Sampling, GivesSeedsTheDrawsThatTheyAlwaysHad) {
  for (const int workers : {1, 17}) expect_seeds_keep_their_draws(*emulator::make_device(workers), build_for_emulator);
}

}  // namespace
}  // namespace megaloom::test
