#include <nlohmann/json.hpp>

#include "core/support/files.h"
#include "emulator/emulated_device.h"
#include "profiler/trace/file.h"
#include "tests/support/draft_checks.h"
#include "tests/support/serving_checks.h"

namespace megaloom::test {
namespace {

using runtime::Event;

struct Drafts : testing::Test {
  [[nodiscard]] Drafting with(const std::string& kind, KernelBuilder build = build_for_emulator) const {
    return {*device, build, tiny_model(drafted_model()), {drafter_named(kind, folder / ""), 3}};
  }

  std::string write(const char* name, Settings changes) const {
    changes.merge(drafted_model());
    write_file(folder / name, tiny_config(changes));
    return folder / name;
  }

  static nlohmann::json json_of(std::vector<std::string> arguments) {
    arguments.emplace_back("--json");
    const Finished finished = run_megaloom(arguments);
    EXPECT_EQ(finished.exit_code, 0) << finished.errors;
    return nlohmann::json::parse(finished.output);
  }

  TemporaryFolder folder;
  std::unique_ptr<runtime::Device> device = emulator::make_device(2);
};

struct Drafter : Drafts, testing::WithParamInterface<const char*> {};

TEST_P(Drafter, ChangesNoToken) { expect_drafts_change_no_token(*device, build_for_emulator, GetParam()); }

INSTANTIATE_TEST_SUITE_P(Each, Drafter, testing::Values("ngram", "shallower", "eagle3"),
                         [](const auto& kind) { return kind.param; });

TEST_F(Drafts, OfAHeadInItsAuthorsLayoutMatchSpeculators) {
  expect_head_matches_speculators(*device, build_for_emulator, "authors");
}

TEST_F(Drafts, OfAHeadWithEveryNormMatchSpeculators) {
  expect_head_matches_speculators(*device, build_for_emulator, "speculators");
}

TEST_F(Drafts, ThatAreAllRightTakeAQuarterOfTheStepsAndFewTurnsOfTheHost) {
  Drafting drafting = with("itself");
  const std::vector<Event> events = drafting.serve({{"", {1, 2, 3}, 97, true, {.temperature = 1e6F}}}).front();
  const runtime::Statistics totals = drafting.engine.statistics();
  EXPECT_EQ(events.size(), 97);
  EXPECT_EQ(totals.accepted_tokens, totals.drafted_tokens);
  EXPECT_EQ(totals.accepted_tokens, 72);
  EXPECT_LT(totals.launches, 12) << "of 24 rounds";
}

TEST_F(Drafts, ThatAreAllWrongSoonStopButAreTriedAgain) {
  Drafting drafting = with("itself");
  drafting.engine.submit({.prompt = {1}, .new_tokens = 250, .logit_bias = {{77, 1000}}});
  std::vector<int64_t> drafted;
  while (drafting.engine.is_busy())
    drafted.insert(drafted.end(), drafting.engine.poll({.most_steps = 1}).size(),
                   drafting.engine.statistics().drafted_tokens);
  EXPECT_EQ(drafting.engine.statistics().accepted_tokens, 0);
  EXPECT_LT(drafted.back(), 10);
  EXPECT_GT(drafted.back(), drafted.at(20));
}

TEST_F(Drafts, ThatHangGiveNoToken) {
  const KernelBuilder losing_a_task = [](const Plan& plan) {
    Kernel kernel = build_for_emulator(plan);
    if (plan.target.duty != Target::Duty::kDrafts) return kernel;
    for (abi::Link& link : kernel.manifest.links) link.count += 1000;
    return kernel;
  };
  Drafting drafting = with("itself", losing_a_task);
  drafting.served.model().set_wait_limit(0.05);
  drafting.engine.submit({.prompt = {1}, .new_tokens = 9});
  std::vector<Event> events;
  EXPECT_TRUE(fails(Failure::kHang, "", [&] {
    while (drafting.engine.is_busy()) std::ranges::copy(drafting.engine.poll(), std::back_inserter(events));
  }));
  std::ranges::copy(drain(drafting.engine), std::back_inserter(events));
  ASSERT_EQ(events.size(), 2) << "the token before the first round, and the end";
  EXPECT_EQ(events.back().finish, abi::kFailed);
}

TEST_F(Drafts, ThatDoNotFitTheModelAreRefusedWithTheReason) {
  const std::string model = write("model.json", {});
  const auto refusal = [&](const std::string& of, std::vector<std::string> flags) {
    flags.insert(flags.begin(), {"run", of, "--device", "emulator", "--prompt-ids", "1"});
    const Finished finished = run_megaloom(flags);
    EXPECT_EQ(finished.exit_code, 2) << finished.errors;
    return finished.errors;
  };
  EXPECT_TRUE(
      contains(refusal(model, {"--draft", write("more.json", {{"vocab_size", "201"}})}), "a vocabulary of 201 tokens"));
  const std::string wider = write("wider.json", {{"draft_vocab_size", "50"}, {"hidden_size", "96"}});
  EXPECT_TRUE(contains(refusal(model, {"--draft", wider}), "hidden_size is 96, and the model's hidden size is 64"));
  EXPECT_TRUE(contains(refusal(wider, {}), "runs only as the --draft of its model"));
  EXPECT_TRUE(contains(refusal(model, {"--draft", write("second.json", {{"speculators_model_type", R"("eagle")"}})}),
                       "only eagle3"));
  EXPECT_TRUE(contains(refusal("qwen3.5-27b", {"--draft", "ngram"}), "has recurrent state"));
  EXPECT_TRUE(contains(refusal(model, {"--draft", model, "--tp", "2"}), "needs one rank"));
  EXPECT_TRUE(contains(refusal(model, {"--draft", "ngram", "--draft-tokens", "8"}), "at most 7"));
  EXPECT_TRUE(contains(refusal(model, {"--draft-tokens", "2"}), "needs --draft"));
}

TEST_F(Drafts, ShowInBenchAndInTheTimeline) {
  const std::string model = write("model.json", {});
  const nlohmann::json results =
      json_of({"bench", model, "--target", "h100", "--draft", "eagle3", "--batch", "2,40"})["results"];
  EXPECT_EQ(results[0]["round"]["drafts"], 3);
  EXPECT_GT(results[0]["round"]["drafting_us"], 0);
  EXPECT_GT(results[0]["round"]["round_us"], results[0]["median_us"]);
  EXPECT_EQ(results[1]["round"]["drafts"], 0);

  json_of({"profile", model, "--target", "h100", "--draft", model, "--draft-tokens", "2", "--steps", "2", "-o",
           folder / "round.trace"});
  const trace::Trace round = trace::load(folder / "round.trace");
  EXPECT_EQ(trace::describe_step(round), "batch 1 with 2 drafts each, context 128");
  std::map<std::string, trace::Time> ends;
  for (const trace::Span& span : std::span(round.spans).first(round.steps.front().spans))
    ends[round.operator_of(span).name] = span.end();
  EXPECT_LT(ends.at("draft1.head"), ends.at("draft2.embed"));
  EXPECT_LT(ends.at("draft2.head"), ends.at("embed"));
}

}  // namespace
}  // namespace megaloom::test
