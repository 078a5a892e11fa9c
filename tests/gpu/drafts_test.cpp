#include "tests/gpu/gpu.h"
#include "tests/support/draft_checks.h"

namespace megaloom::test {
namespace {

struct DrafterOnGpu : Gpu, testing::WithParamInterface<const char*> {};

TEST_P(DrafterOnGpu, ChangesNoToken) { expect_drafts_change_no_token(*device, build_for_gpu, GetParam()); }

INSTANTIATE_TEST_SUITE_P(Each, DrafterOnGpu, testing::Values("ngram", "shallower", "eagle3"),
                         [](const auto& kind) { return kind.param; });

TEST_F(Gpu, AHeadMatchesSpeculators) { expect_head_matches_speculators(*device, build_for_gpu, "speculators"); }

}  // namespace
}  // namespace megaloom::test
