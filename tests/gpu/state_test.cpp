#include "tests/gpu/gpu.h"
#include "tests/support/state_checks.h"

namespace megaloom::test {
namespace {

struct StatefulLayerOnGpu : Gpu, testing::WithParamInterface<StatefulCase> {};

TEST_P(StatefulLayerOnGpu, MatchesTheReference) { expect_case_is_right(*device, build_for_gpu, GetParam()); }

INSTANTIATE_TEST_SUITE_P(Each, StatefulLayerOnGpu, testing::ValuesIn(stateful_cases()),
                         testing::PrintToStringParamName());

TEST_F(Gpu, RecurrentStateSurvivesPreemption) { expect_recurrent_state_survives_preemption(*device, build_for_gpu); }

TEST_F(Gpu, WindowsKeepFewPages) { expect_windows_keep_few_pages(*device, build_for_gpu); }

}  // namespace
}  // namespace megaloom::test
