#include "tests/support/serving_checks.h"

#include <random>

#include "core/compile.h"
#include "core/reference/reference.h"
#include "validate/served_model.h"
#include "validate/session.h"

namespace megaloom::test {

float worst_regret(const Workload& workload, const std::vector<int>& prompt, const std::vector<int>& tokens) {
  std::vector<Row> rows;
  for (const auto* part : {&prompt, &tokens}) {
    for (const int token : *part) rows.push_back({0, static_cast<int>(rows.size()), token});
  }
  Reference reference(workload.graph, *workload.weights);
  reference.step(rows);
  float worst = 0;
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    const std::vector<float> logits = reference.logits(static_cast<int>(prompt.size() + i) - 1);
    worst = std::max(worst, std::ranges::max(logits) - logits.at(tokens[i]));
  }
  return worst;
}

void expect_requests_survive_a_full_cache(runtime::Device& device, KernelBuilder build, int count) {
  const Workload workload =
      tiny_model({{"eos_token_id", "[3, 50, 51, 52, 120]"}, {"hidden_size", "64"}, {"intermediate_size", "64"}});
  const EngineShape shape = {{12, 48, 200}, 24};
  ServedModel served(device, build, workload,
                     plan_buckets(workload.graph, {{"kv_page", "8"}}, shape.buckets(device.chip())), shape.cache);
  runtime::Engine& engine = served.engine();

  struct Record {
    runtime::Request request;
    std::vector<int> tokens;
    abi::Finish finish = abi::kRunning;
    bool cancelled = false;
  };
  std::vector<Record> records;
  std::mt19937 random(0);
  const auto keep = [&](const runtime::Event& output) {
    Record& record = records.at(output.request);
    ASSERT_EQ(record.finish, abi::kRunning) << "an output after the end";
    if (output.token >= 0) record.tokens.push_back(output.token);
    record.finish = output.finish;
  };
  while (std::ssize(records) < count || engine.is_busy()) {
    for (auto burst = random() % 30; burst > 0 && std::ssize(records) < count; --burst) {
      runtime::Request request = {"", std::vector<int>(1 + random() % 40), 1 + static_cast<int>(random() % 8)};
      for (int& token : request.prompt) token = static_cast<int>(random() % 200);
      records.push_back({request});
      engine.submit(request);
      if (random() % 8 != 0) continue;
      const std::size_t victim = records.size() - 1 - random() % std::min<std::size_t>(records.size(), 20);
      records[victim].cancelled = true;
      engine.cancel(static_cast<runtime::RequestId>(victim));
    }
    std::ranges::for_each(engine.poll({.most_steps = std::ssize(records) < count ? 2 : ~0U}), keep);
  }

  EXPECT_EQ(engine.statistics().free_pages, 200 / 8);
  std::map<abi::Finish, int> endings;
  for (const Record& record : records) {
    ++endings[record.finish];
    const auto stops = std::ranges::count_if(
        record.tokens, [&](int token) { return std::ranges::count(workload.config.stop_tokens, token) > 0; });
    ASSERT_EQ(stops, record.finish == abi::kStopped ? 1 : 0);
    ASSERT_TRUE(record.finish != abi::kLengthReached || std::ssize(record.tokens) == record.request.new_tokens);
    ASSERT_TRUE(record.finish != abi::kCancelled || record.cancelled);
    ASSERT_LT(worst_regret(workload, record.request.prompt, record.tokens), 0.25)
        << "request " << &record - records.data();
  }
  EXPECT_EQ(endings.size(), 3) << "every request ends, and in each of the three ways some do";
  EXPECT_FALSE(endings.contains(abi::kRunning));
}

std::vector<runtime::Event> drain(runtime::Engine& engine) {
  std::vector<runtime::Event> events;
  while (engine.is_busy()) std::ranges::move(engine.poll(), std::back_inserter(events));
  return events;
}

void expect_a_hung_step_gives_no_token(runtime::Device& device, KernelBuilder build) {
  static KernelBuilder intact = nullptr;
  intact = build;
  const KernelBuilder losing_a_signal = [](const Plan& plan) {
    Kernel kernel = intact(plan);
    std::ranges::find_if(kernel.manifest.tasks, [&](const abi::Task& task) {
      return task.op >= 0 && kernel.manifest.operators[task.op].name == "layers.1.o";
    })->notifies = 0;
    return kernel;
  };
  const Workload workload = tiny_model();
  const Plan plan =
      compile(workload.graph, {{"signal", "counter"}}, {.workers = device.workers(), .arch = device.arch()});
  ServedModel served(device, losing_a_signal, workload, {plan}, {1, 8});
  served.model().set_wait_limit(0.05);
  for (const int new_tokens : {1, 4}) {  // with 1, the step that hangs is the last
    served.engine().submit({.prompt = {1}, .new_tokens = new_tokens});
    EXPECT_TRUE(fails(Failure::kHang, "layers.1.o", [&] {
      while (served.engine().is_busy()) EXPECT_TRUE(served.engine().poll().empty());
    }));
    const std::vector<runtime::Event> events = drain(served.engine());
    ASSERT_EQ(events.size(), 1);
    EXPECT_EQ(events[0].token, -1);
    EXPECT_EQ(events[0].finish, abi::kFailed);
    EXPECT_EQ(served.engine().statistics().free_pages, served.engine().statistics().pages);
  }
}

void expect_draws_match_the_reference(runtime::Device& device, KernelBuilder build, int vocabulary) {
  const Workload workload = tiny_model({{"vocab_size", std::to_string(vocabulary)}}).cut(1);
  const std::vector<Sampling> settings = {
      {},        {1},     {0.7F, 1}, {1.5F, 40}, {1, 0, 0.9F}, {0.3F, 100, 0.5F}, {0.01F, 1 << 20}, {2, 0, 1e-6F},
      {1, 0, 0}, {1e-38F}};
  const Kernel kernel =
      build(compile(workload.graph, {}, {.workers = device.workers(), .arch = device.arch(), .batch = 10}));
  Residence residence(device, kernel, *workload.weights, {10, 8});
  Session session(residence, workload.graph, kernel);
  int unlike_greedy = 0;
  for (int position = 0; position < 8; ++position) {
    std::vector<Row> rows;
    for (Sampling sampling : settings) {
      sampling.seed = rows.size();
      rows.push_back({static_cast<int>(rows.size()), position, position, sampling});
    }
    const std::vector<int> drawn = session.step(rows);
    for (int row = 0; row < std::ssize(rows); ++row) {
      EXPECT_EQ(drawn[row], draw_token(session.logits(row), rows[row].sampling, position)) << "settings " << row;
      unlike_greedy += drawn[row] != drawn[0] ? 1 : 0;
    }
  }
  EXPECT_GT(unlike_greedy, 16);
}

}  // namespace megaloom::test
