#include "tests/support/candidates.h"

#include "core/compile.h"
#include "core/reference/reference.h"
#include "validate/checker.h"

namespace megaloom::test {
namespace {

int draw(std::mt19937& random, int least, int most) { return least + static_cast<int>(random() % (most - least + 1)); }

template <class Value>
Value pick(std::mt19937& random, const std::vector<Value>& choices) {
  return choices[random() % choices.size()];
}

}  // namespace

Settings random_model(std::mt19937& random) {
  const auto number = [&](int least, int most) { return std::to_string(draw(random, least, most)); };
  const auto flag = [&] { return pick<std::string>(random, {"true", "false"}); };
  const int kv_heads = draw(random, 1, 3);
  return {{"model_type", pick<std::string>(random, {R"("llama")", R"("mistral")", R"("qwen2")", R"("qwen3")"})},
          {"vocab_size", number(50, 700)},
          {"hidden_size", number(40, pick<int>(random, {200, 700}))},
          {"intermediate_size", number(20, pick<int>(random, {300, 2600}))},
          {"num_key_value_heads", std::to_string(kv_heads)},
          {"num_attention_heads", std::to_string(kv_heads * pick<int>(random, {1, 2, 3, 4, 7, 8, 9, 16}))},
          {"head_dim", pick<std::string>(random, {"8", "24", "64", "64", "80", "128", "128", "160"})},
          {"tie_word_embeddings", flag()},
          {"attention_bias", flag()},
          {"mlp_bias", flag()},
          {"use_sliding_window", flag()},
          {"sliding_window", number(1, 150)},
          {"max_window_layers", number(0, 1)}};
}

Settings random_mixture(std::mt19937& random) {
  Settings settings = random_model(random);
  const int experts = pick<int>(random, {1, 4, 7, 16, 33, 70});
  settings["model_type"] = pick<std::string>(random, {R"("mixtral")", R"("qwen3_moe")"});
  settings["num_experts"] = std::to_string(experts);
  settings["num_experts_per_tok"] = std::to_string(draw(random, 1, std::min(experts, pick<int>(random, {3, 10}))));
  settings["intermediate_size"] = settings["moe_intermediate_size"] = std::to_string(draw(random, 10, 150));
  settings["norm_topk_prob"] = pick<std::string>(random, {"true", "false"});
  return settings;
}

Plan random_plan(const Graph& graph, const Target& target, Knobs pinned, std::mt19937& random) {
  Plan plan = compile(graph, pinned, target);
  // A knob decides which later ones exist, so they are drawn in the order that the compiler meets them.
  for (std::size_t index = 0; index < plan.knobs.size(); ++index) {
    const Knob knob = plan.knobs[index];
    if (pinned.contains(knob.name) || random() % 2 == 0) continue;
    pinned[knob.name] = pick(random, knob.choices);
    try {
      plan = compile(graph, pinned, target);
    } catch (const InputError&) {
      pinned.erase(knob.name);  // it left no room for the ring
    }
  }
  return plan;
}

double error_against_reference(runtime::Device& device, KernelBuilder build, const Workload& workload, const Plan& plan,
                               std::mt19937& random) {
  constexpr int kSteps = 5;
  const Graph& graph = workload.graph;
  const int sequences = plan.target.sequence_count();
  const Kernel kernel = build(plan);
  Residence residence(device, kernel, *workload.weights, {sequences, plan.target.context + kSteps * plan.target.batch});
  residence.seed_cache(workload.graph);
  Reference reference(graph, *workload.weights);
  std::vector<Row> next;
  for (int sequence = 0; sequence < sequences; ++sequence) {
    const int edge = std::min(pick<int>(random, {0, 14, 62, 126}), plan.target.context);
    next.push_back({sequence, pick<int>(random, {edge, draw(random, 0, plan.target.context)})});
  }
  for (const Row& row : next) share_past(residence, reference, row);

  Session session(residence, graph, kernel);
  double worst = 0;
  for (int step = 0; step < kSteps; ++step) {
    std::ranges::shuffle(next, random);
    std::vector<Row> rows;
    int spare = plan.target.batch - sequences;
    for (Row& row : std::span(next).first(step == 0 ? sequences : draw(random, 1, sequences))) {
      const int extra = pick<int>(random, {0, spare, draw(random, 0, spare)});
      spare -= extra;
      for (int i = 0; i <= extra; ++i) {
        rows.push_back(
            {row.sequence, row.position++, draw(random, 0, static_cast<int>(workload.config.vocabulary) - 1)});
      }
    }
    const std::vector<int> best = session.step(rows);
    follow_routes(session, rows);
    reference.step(rows);
    EXPECT_LT(reference.regret(), kMostRegret);
    for (int index = 0; index < std::ssize(rows); ++index) {
      const std::vector<float> logits = session.logits(index);
      EXPECT_EQ(best[index], std::ranges::max_element(logits) - logits.begin());
      worst = std::max(worst, relative_error(logits, reference.logits(index)));
    }
  }
  return worst;
}

}  // namespace megaloom::test
