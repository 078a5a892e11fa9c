#include "tests/support/step_shapes.h"

#include "codegen/emit.h"
#include "core/compile.h"
#include "tests/support/candidates.h"

namespace megaloom::test {

std::vector<StepShape> step_shapes() {
  const Settings long_rows = {{"intermediate_size", "4608"}, {"hidden_size", "64"}};
  const Settings windowed = {{"model_type", R"("qwen3")"},
                             {"head_dim", "80"},
                             {"use_sliding_window", "true"},
                             {"sliding_window", "150"},
                             {"max_window_layers", "0"}};
  const Settings large_heads = {{"head_dim", "128"}, {"num_key_value_heads", "1"}, {"num_attention_heads", "3"}};
  const auto step = [](int tokens, int sequences, int context = 200) {
    return Target{.workers = 4, .batch = tokens, .context = context, .sequences = sequences};
  };
  return {
      {"NineTokensWithSplitRows", long_rows, step(9, 9), {}, "kAddsSplits = true"},
      {"FourSplitsOfTwentyTokens", long_rows, step(20, 20), {{"down.splits", "4"}}, "kSplits = 4"},
      {"SplitRowsWithAMerge", long_rows, step(9, 9), {{"down_merge.fusion", "off"}}, "Combine<"},
      {"SplitRowsBeforeANorm",
       {{"model_type", R"("olmo3")"}, {"intermediate_size", "4608"}, {"hidden_size", "64"}},
       step(9, 9),
       {},
       "kSplits = 2"},
      {"WeightsHeldInAShortLastTask",
       {{"hidden_size", "112"}, {"head_dim", "32"}},
       step(3, 3),
       {{"o.sms", "3"}},
       "kHeldStrips = 3"},
      {"SeventeenTokensInSeveralPanels", long_rows, step(17, 17), {{"down.splits", "1"}}, "kPanel = 1024"},
      {"ThirtyTwoTokens", windowed, step(32, 32), {}, "kTokens = 32"},
      {"AChunkOnMma", windowed, step(5, 1), {}, "kChunk = 8"},
      {"ChunksOnMmaWithSplitContexts", large_heads, step(20, 3, 700), {{"attention.splits", "3"}}, "kChunk = 32"},
      {"ExpertsOfOneToken", with_experts(), step(1, 1), {}, "kPicksFrom = 8"},
      {"ExpertsOfTwentyTokensOnMma", with_experts(), step(20, 20), {{"tiles", "mma"}}, "kTurns = 3"},
      {"APromptInAWindow", windowed, step(100, 2, 400), {}, "kStages = 2"},
      {"APromptWithSplitContexts", large_heads, step(40, 1, 600), {{"attention.splits", "3"}}, "kListed = true"},
      {"APromptInBlocksOf256", {}, step(300, 2), {{"gate_up.tokens", "256"}}, "kTokens = 256"},
      {"APromptWithARingOfOneStage", {}, step(130, 1), {{"ring_pages", "1"}, {"page_kb", "16"}}, "kResidual = true"},
      {"MoreSequencesThanFitARound", {{"num_key_value_heads", "1"}}, step(33, 33, 900), {}, "kTeams = 4"},
  };
}

void expect_shape_is_right(runtime::Device& device, KernelBuilder build, const StepShape& shape) {
  const Workload workload = tiny_model(shape.model).cut(1);
  const Plan plan = compile(workload.graph, shape.knobs, shape.target);
  EXPECT_TRUE(contains(emit_source(plan), shape.reaches));
  std::mt19937 random(1);
  EXPECT_LT(error_against_reference(device, build, workload, plan, random), kRoundingError);
}

}  // namespace megaloom::test
