#include "tests/support/draft_checks.h"

#include <cmath>
#include <cstring>
#include <numeric>

#include "core/reference/reference.h"
#include "core/support/files.h"
#include "runtime/files/safetensors.h"
#include "tests/support/candidates.h"
#include "tests/support/serving_checks.h"
#include "validate/package.h"
#include "validate/readings.h"
#include "validate/session.h"

namespace megaloom::test {
namespace {

using runtime::Event;
using runtime::Request;

constexpr EngineShape kShape = {{5, 256}, 48};
constexpr float kRounding = 0.15F;

std::vector<Plan> three_buckets(const Workload& workload, const runtime::Device& device) {
  BucketShape shape = kShape.buckets(device.chip());
  shape.drafts = 3;
  std::vector<Plan> plans = plan_buckets(workload.graph, {{"kv_page", "8"}}, shape);
  std::erase_if(plans, [](const Plan& plan) { return plan.target.batch > 4 && plan.target.batch < kShape.chunk; });
  return plans;
}

std::vector<int> tokens_of(const std::vector<Event>& events) {
  std::vector<int> tokens(events.size());
  std::ranges::transform(events, tokens.begin(), &Event::token);
  return tokens;
}

/// Each is drawn in turn, but only if the penalty counts every earlier one, drafts included.
Request cycling(std::vector<int> prompt, int new_tokens) {
  return {.prompt = std::move(prompt),
          .new_tokens = new_tokens,
          .ignores_eos = true,
          .frequency_penalty = 90,
          .logit_bias = {{5, 9000}, {7, 8970}, {9, 8940}}};
}

/// The noise decides alone, so no rounding can change a token.
Request noisy(std::vector<int> prompt, int new_tokens, abi::u64 seed) {
  return {.prompt = std::move(prompt),
          .new_tokens = new_tokens,
          .ignores_eos = true,
          .sampling = {.temperature = 1e6F, .seed = seed}};
}

Request greedy(int length, int new_tokens) {
  std::vector<int> prompt(length);
  std::iota(prompt.begin(), prompt.end(), 10);
  return {.prompt = prompt, .new_tokens = new_tokens, .ignores_eos = true, .logprobs = Request::Logprobs::kOfOutput};
}

void expect_right(const Workload& model, const Request& request, const std::vector<Event>& events) {
  ASSERT_EQ(std::ssize(events), request.new_tokens);
  EXPECT_EQ(events.back().finish, abi::kLengthReached);
  std::vector<Row> rows;
  for (const std::vector<int>& part : {request.prompt, tokens_of(events)}) {
    for (const int token : part) rows.push_back({0, static_cast<int>(rows.size()), token});
  }
  Reference reference(model.graph, *model.weights);
  reference.step(rows);
  for (int index = 0; const Event& event : events) {
    ASSERT_EQ(event.position, std::ssize(request.prompt) + index);
    const std::vector<float> logits = reference.logits(event.position - 1);
    if (!request.logit_bias.empty()) {
      ASSERT_EQ(event.token, 5 + index % 3 * 2) << index;
    } else if (request.sampling.temperature > 0) {
      ASSERT_EQ(event.token,
                draw_token(logits, {request.sampling.temperature, 0, 1, request.sampling.seed}, event.position - 1));
    } else {
      const float total = std::log(std::transform_reduce(logits.begin(), logits.end(), 0.0F, std::plus(), expf));
      ASSERT_NEAR(logits[event.token], std::ranges::max(logits), kRounding) << index;
      ASSERT_NEAR(event.logprobs.value_or(abi::Logprobs{}).chosen, logits[event.token] - total, kRounding) << index;
    }
    ++index;
  }
}

template <class Value>
std::vector<Value> values_of(const SafetensorsFile& file, const std::string& name) {
  const std::span<const std::byte> bytes = file.tensors().at(name).bytes;
  std::vector<Value> values(bytes.size() / sizeof(Value));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

}  // namespace

Drafting::Drafting(runtime::Device& device, KernelBuilder build, const Workload& model, const DraftRequest& request,
                   int kv_tokens)
    : workload(with_draft(model, request)),
      served(device, build, workload, three_buckets(workload, device),
             {kShape.cache.sequences, kShape.cache.context, kv_tokens}) {}

std::vector<std::vector<Event>> Drafting::serve(const std::vector<Request>& requests) {
  std::vector<std::vector<Event>> events(requests.size());
  runtime::RequestId last = 0;
  for (const Request& request : requests) last = engine.submit(request);
  for (const Event& event : drain(engine)) events.at(requests.size() - 1 - (last - event.request)).push_back(event);
  return events;
}

Settings drafted_model() { return {{"hidden_size", "64"}, {"intermediate_size", "64"}}; }

std::string drafter_named(const std::string& kind, const std::filesystem::path& folder) {
  if (kind != "itself" && kind != "shallower") return kind;
  Settings settings = drafted_model();
  settings["num_hidden_layers"] = kind == "itself" ? "2" : "1";
  write_file(folder / "drafter.json", tiny_config(settings));
  return folder / "drafter.json";
}

void expect_drafts_change_no_token(runtime::Device& device, KernelBuilder build, const std::string& kind) {
  const TemporaryFolder folder;
  const Workload model = tiny_model(drafted_model());
  Drafting drafting(device, build, model, {drafter_named(kind, folder / ""), 3}, 128);
  const auto check = [&](const std::vector<Request>& requests) {
    const std::vector<std::vector<Event>> events = drafting.serve(requests);
    for (std::size_t index = 0; index < requests.size(); ++index) expect_right(model, requests[index], events[index]);
    return events.front();
  };

  check({cycling({5, 7, 9, 5}, 21)});
  check({noisy({1}, 18, 4)});
  Request turn = greedy(13, 14);
  std::ranges::copy(tokens_of(check({turn})), std::back_inserter(turn.prompt));
  EXPECT_EQ(check({turn}).front().cached_tokens, 24) << "with the output that came in rounds";
  check({cycling({1, 5, 7, 9, 5, 7}, 30), greedy(53, 12), noisy({2, 3}, 30, 1), cycling({8}, 28), greedy(2, 25)});
  check({cycling({1}, 46), cycling({2}, 46), cycling({3}, 46)});
  EXPECT_GT(drafting.engine.statistics().preemptions, 0);

  // The stop token is the second of a round's drafts, where they are right.
  Request stopping = noisy({1}, 18, 4);
  const std::vector<int> whole = tokens_of(drafting.serve({stopping}).front());
  stopping.stop_tokens = {whole.at(6)};
  const std::vector<Event> stopped = drafting.serve({stopping}).front();
  EXPECT_EQ(tokens_of(stopped), std::vector(whole.begin(), whole.begin() + 7));
  EXPECT_EQ(stopped.back().finish, abi::kStopped);

  const runtime::Statistics totals = drafting.engine.statistics();
  EXPECT_EQ(totals.free_pages, totals.pages);
  EXPECT_GT(totals.accepted_tokens, kind == "eagle3" ? -1 : 20);
  EXPECT_GT(totals.drafted_tokens, totals.accepted_tokens);
}

void expect_head_matches_speculators(runtime::Device& device, KernelBuilder build, const std::string& name) {
  const SafetensorsFile file(fixture("heads/" + name + ".expected.safetensors"));
  const std::vector<int> prompt = values_of<int>(file, "prompt");
  for (const int depth : {1, 2, 3}) {
    const Workload workload = with_draft(open_workload(fixture("models/llama3")), {fixture("heads/" + name), depth});
    auto package = std::make_shared<Package>(build_package(build, workload, three_buckets(workload, device), 1));
    package->drafting.cost = 0;  // or it would stop after two misses
    runtime::Model model(package, {&device}, {1, kShape.cache.context});
    runtime::Model& head = *model.drafter();
    load_weights(model, provider_of(*workload.weights));
    if (const auto& drafter = workload.draft->model) load_weights(head, provider_of(*drafter->weights));
    runtime::Engine engine(model);
    engine.submit({.prompt = prompt, .new_tokens = 12, .ignores_eos = true});
    // A poll takes one of the model's steps at most, and the drafting before it.
    std::vector<int> tokens;
    for (int round = 0; round < 3;) {
      const std::vector<Event> events = engine.poll({.most_steps = 1});
      std::ranges::copy(tokens_of(events), std::back_inserter(tokens));
      if (events.empty() || tokens.size() == 1) continue;
      const int row = depth == 1 && round == 0 ? static_cast<int>(prompt.size()) - 1 : 0;
      std::vector<float> logits(head.manifest().vocabulary);
      device.download(head.rows().at(kLogits) + row * head.manifest().exchanged(kLogits).row_stride,
                      std::as_writable_bytes(std::span(logits)));
      EXPECT_LT(relative_error(logits, values_of<float>(file, fmt::format("logits.{}.{}", round, depth))),
                kRoundingError)
          << "round " << round << ", draft " << depth;
      ++round;
    }
    EXPECT_EQ(tokens, values_of<int>(file, "tokens"));
    EXPECT_EQ(engine.statistics().drafted_tokens, 3 * depth);
  }
}

}  // namespace megaloom::test
