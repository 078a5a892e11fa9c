#include <cmath>
#include <numeric>
#include <set>

#include "core/reference/reference.h"
#include "emulator/emulated_device.h"
#include "tests/support/serving_checks.h"
#include "validate/served_model.h"

namespace megaloom::test {
namespace {

using runtime::Event;
using runtime::Request;

struct Engine : testing::Test {
  static std::vector<int> counting(int length) {
    std::vector<int> tokens(length);
    std::iota(tokens.begin(), tokens.end(), 10);
    return tokens;
  }

  std::vector<Event> serve(const Request& request) {
    engine.submit(request);
    return drain(engine);
  }

  /// The reference's logits for the token that follows.
  [[nodiscard]] std::vector<float> logits_after(std::span<const int> tokens) const {
    std::vector<Row> rows;
    for (const int token : tokens) rows.push_back({0, static_cast<int>(rows.size()), token});
    Reference reference(workload.graph, *workload.weights);
    reference.step(rows);
    return reference.logits(static_cast<int>(rows.size()) - 1);
  }

  void expect_logprobs(const std::vector<int>& prompt, const std::vector<Event>& events) const {
    std::vector<int> tokens = prompt;
    for (const Event& event : events) {
      if (!event.is_prompt) tokens.push_back(event.token);
      const std::vector<float> logits = logits_after(std::span(tokens).first(event.position));
      const float total = std::log(std::transform_reduce(logits.begin(), logits.end(), 0.0F, std::plus(), expf));
      const abi::Logprobs given = event.logprobs.value_or(abi::Logprobs{});
      EXPECT_NEAR(given.chosen, logits[tokens[event.position]] - total, kRounding) << event.position;
      for (int rank = 0; rank < event.top_logprobs; ++rank)
        EXPECT_NEAR(given.top[rank], logits[given.top_tokens[rank]] - total, kRounding);
      if (event.top_logprobs == 0) continue;
      EXPECT_NEAR(given.top[0], std::ranges::max(logits) - total, kRounding);
      EXPECT_TRUE(std::ranges::is_sorted(std::span(given.top).first(event.top_logprobs), std::greater()));
    }
  }

  static constexpr float kRounding = 0.12F;
  Workload workload = tiny_model({{"hidden_size", "64"}, {"intermediate_size", "64"}});
  std::unique_ptr<runtime::Device> device = emulator::make_device(2);
  EngineShape shape = {{2, 96, 96}, 16};
  ServedModel served{*device, build_for_emulator, workload,
                     plan_buckets(workload.graph, {{"kv_page", "8"}}, shape.buckets({2})), shape.cache};
  runtime::Engine& engine = served.engine();
};

TEST_F(Engine, GivesTheLogprobsOfThePromptAndTheOutput) {
  const std::vector<Event> events = serve({.prompt = counting(20),
                                           .new_tokens = 3,
                                           .sampling = {.temperature = 1},
                                           .logprobs = Request::Logprobs::kOfPromptToo,
                                           .top_logprobs = 5});
  EXPECT_EQ(events.size(), 19 + 3);
  expect_logprobs(counting(20), events);
}

TEST_F(Engine, ASecondTurnComputesOnlyWhatIsNew) {
  Request request = {.prompt = counting(21), .new_tokens = 4, .logprobs = Request::Logprobs::kOfOutput};
  for (const Event& event : serve(request)) request.prompt.push_back(event.token);
  request.prompt.insert(request.prompt.end(), {7, 8, 9});
  const std::vector<Event> events = serve(request);
  EXPECT_EQ(events.front().cached_tokens, 24) << "with the first turn's output";
  expect_logprobs(request.prompt, events);

  request.shares_prefix = false;
  EXPECT_EQ(serve(request).front().cached_tokens, 0);
  request.shares_prefix = true;
  engine.yield_cache();
  EXPECT_EQ(serve(request).front().cached_tokens, 0);
}

TEST_F(Engine, TheNewestRequestYieldsItsPagesAndGoesOnLater) {
  const std::array<std::vector<int>, 2> prompts = {std::vector{1, 2}, std::vector{3}};
  for (const std::vector<int>& prompt : prompts) {
    engine.submit({.prompt = prompt,
                   .new_tokens = 60,
                   .ignores_eos = true,
                   .frequency_penalty = 100,
                   .logprobs = Request::Logprobs::kOfOutput});
  }
  std::array<std::vector<Event>, 2> events;
  for (const Event& event : drain(engine)) events.at(event.request).push_back(event);
  EXPECT_GT(engine.statistics().preemptions, 0);
  EXPECT_EQ(engine.statistics().free_pages, 96 / 8);
  for (const int index : {0, 1}) {
    std::vector<Event>& own = events.at(index);
    expect_logprobs(prompts.at(index), own);
    std::ranges::sort(own, {}, &Event::token);
    EXPECT_EQ(own.size(), 60);
    EXPECT_EQ(std::ranges::adjacent_find(own, {}, &Event::token), own.end()) << "its penalty outlasts the preemption";
  }
}

TEST_F(Engine, AppliesBiasesAndPenaltiesInTheirOrder) {
  const Request request = {.prompt = {5, 6, 5},
                           .new_tokens = 24,
                           .ignores_eos = true,
                           .repetition_penalty = 1.5F,
                           .presence_penalty = 2,
                           .frequency_penalty = 3,
                           .logit_bias = {{5, 24}, {7, 16}, {9, 20}, {11, -INFINITY}}};
  std::vector<int> tokens = request.prompt;
  for (const Event& event : serve(request)) {
    std::vector<float> scores = logits_after(tokens);
    for (const auto& [token, bias] : request.logit_bias) scores[token] += bias;
    for (int token = 0; float& score : scores) {
      if (std::ranges::count(tokens, token) > 0) score = score > 0 ? score / 1.5F : score * 1.5F;
      const auto outputs = static_cast<float>(std::ranges::count(std::span(tokens).subspan(3), token++));
      if (outputs > 0) score -= 2 + 3 * outputs;
    }
    EXPECT_NEAR(scores[event.token], std::ranges::max(scores), kRounding) << event.position;
    tokens.push_back(event.token);
  }
  EXPECT_GT(std::ranges::count(tokens, 9), 1);
}

TEST_F(Engine, MinPKeepsOnlyTokensNearTheBest) {
  // At this temperature the biases are all that counts: the tokens weigh 1, 0.6 and 0.4, and the others 0.05 each.
  const std::map<int, float> biases = {{1, 3000}, {2, 2489}, {3, 2084}};
  std::map<int, int> counts;
  for (const Event& event : serve({"", {4}, 40, true, {.temperature = 1000}, 0.5F, 1, 0, 0, biases}))
    ++counts[event.token];
  EXPECT_EQ(counts.size(), 2);
  EXPECT_EQ(counts[1] + counts[2], 40);
}

TEST_F(Engine, FiltersWhatTheBiasesAndPenaltiesLeave) {
  // Six tokens lead. The penalty puts each out of the filter once it is drawn, though not out of the noise's reach.
  std::map<int, float> biases;
  for (int token = 1; token <= 6; ++token) biases[30 * token] = 1e4F;
  for (const abi::Sampling& sampling : {abi::Sampling{1000, 1}, abi::Sampling{1000, 0, 0.1F}}) {
    std::set<int> drawn;
    for (const Event& event : serve({"", {4}, 6, true, sampling, 0, 1, 0, 2e3F, biases})) drawn.insert(event.token);
    EXPECT_EQ(drawn, (std::set{30, 60, 90, 120, 150, 180}));
  }
}

TEST_F(Engine, ARequestEndsAtItsOwnStopTokens) {
  const std::vector<Event> events =
      serve({.prompt = {4}, .new_tokens = 9, .logit_bias = {{77, 100}}, .stop_tokens = {76, 77}});
  ASSERT_EQ(events.size(), 1);
  EXPECT_EQ(events[0].finish, abi::kStopped);
}

TEST_F(Engine, RefusesSettingsOutOfRangeByName) {
  const auto submitting = [&](const Request& request) { return [&, request] { engine.submit(request); }; };
  EXPECT_TRUE(refuses("min_p", submitting({.prompt = {1}, .min_p = NAN})));
  EXPECT_TRUE(refuses("repetition_penalty", submitting({.prompt = {1}, .repetition_penalty = -1})));
  EXPECT_TRUE(refuses("biased token 200", submitting({.prompt = {1}, .logit_bias = {{200, 1}}})));
  EXPECT_TRUE(refuses("stop token -1", submitting({.prompt = {1}, .stop_tokens = {-1}})));
  EXPECT_TRUE(refuses("top_logprobs", submitting({.prompt = {1}, .top_logprobs = 1})));
  EXPECT_FALSE(engine.is_busy());
}

}  // namespace
}  // namespace megaloom::test
