#include "tests/gpu/gpu.h"
#include "tests/support/format_checks.h"

namespace megaloom::test {
namespace {

struct FormatOnGpu : Gpu, testing::WithParamInterface<FormatCase> {};

TEST_P(FormatOnGpu, MatchesTheReference) { expect_format_matches_the_reference(*device, build_for_gpu, GetParam()); }

INSTANTIATE_TEST_SUITE_P(Each, FormatOnGpu, testing::ValuesIn(format_cases()), testing::PrintToStringParamName());

TEST_F(Gpu, LosslessPackingChangesNoBit) {
  for (const int batch : {8, 128}) expect_lossless_packing_changes_no_bit(*device, build_for_gpu, batch);
}

}  // namespace
}  // namespace megaloom::test
