#include "tests/support/state_checks.h"

#include "core/compile.h"
#include "tests/support/candidates.h"
#include "tests/support/serving_checks.h"
#include "validate/checker.h"
#include "validate/served_model.h"

namespace megaloom::test {
namespace {

Settings with_full_heads(Settings changes = {}) {
  changes.insert({{"linear_key_head_dim", "128"},
                  {"linear_value_head_dim", "128"},
                  {"linear_num_key_heads", "1"},
                  {"linear_num_value_heads", "3"}});
  return with_delta_net(changes);
}

Settings with_full_latents(Settings changes = {}) {
  changes.insert({{"kv_lora_rank", "512"},
                  {"qk_rope_head_dim", "64"},
                  {"num_attention_heads", "20"},
                  {"qk_nope_head_dim", "192"},
                  {"v_head_dim", "64"},
                  {"q_lora_rank", "96"}});
  return with_latents(changes);
}

std::vector<int> prompt_of(int length, int seed) {
  std::vector<int> tokens(length);
  for (int index = 0; index < length; ++index) tokens[index] = (seed + index) * 7919 % 199;
  return tokens;
}

/// Serves them at once, and compares each with the reference. Returns how much of each prompt was cached.
std::vector<int> serve_and_judge(runtime::Engine& engine, const Workload& workload,
                                 const std::vector<std::vector<int>>& prompts, int new_tokens) {
  std::map<runtime::RequestId, std::size_t> indices;
  for (const std::vector<int>& prompt : prompts)
    indices.emplace(engine.submit({.prompt = prompt, .new_tokens = new_tokens, .ignores_eos = true}), indices.size());
  std::vector<std::vector<int>> outputs(prompts.size());
  std::vector<int> cached(prompts.size());
  for (const runtime::Event& event : drain(engine)) {
    outputs[indices.at(event.request)].push_back(event.token);
    cached[indices.at(event.request)] = event.cached_tokens;
  }
  for (std::size_t index = 0; index < prompts.size(); ++index) {
    EXPECT_EQ(std::ssize(outputs[index]), new_tokens);
    EXPECT_LT(worst_regret(workload, prompts[index], outputs[index]), 0.25) << "prompt " << index;
  }
  EXPECT_EQ(engine.statistics().free_pages, engine.statistics().pages);
  return cached;
}

/// One kernel for every step, with pages of 8.
std::vector<Plan> one_bucket(const runtime::Device& device, const Workload& workload) {
  return {compile(workload.graph, {{"kv_page", "8"}},
                  {.workers = device.workers(), .arch = device.arch(), .batch = 8, .context = 64, .sequences = 2})};
}

}  // namespace

Settings with_delta_net(Settings changes) {
  changes.insert({{"model_type", R"("qwen3_5_text")"},
                  {"full_attention_interval", "2"},
                  {"head_dim", "32"},
                  {"linear_key_head_dim", "32"},
                  {"linear_value_head_dim", "48"},
                  {"linear_num_key_heads", "2"},
                  {"linear_num_value_heads", "4"}});
  return changes;
}

Settings with_latents(Settings changes) {
  changes.insert({{"model_type", R"("deepseek_v2")"},
                  {"num_key_value_heads", ""},
                  {"q_lora_rank", "null"},
                  {"kv_lora_rank", "128"},
                  {"qk_rope_head_dim", "32"},
                  {"qk_nope_head_dim", "32"},
                  {"v_head_dim", "48"},
                  {"first_k_dense_replace", "2"},
                  {"n_routed_experts", "8"},
                  {"moe_intermediate_size", "32"}});
  return changes;
}

std::vector<StatefulCase> stateful_cases() {
  const Knobs wide = {{"tiles", "wgmma"}};
  const Knobs two_ranks = {{"devices", "0,0"}};
  const Settings one_layer = {{"num_hidden_layers", "1"}};
  return {
      {"DeltaNet", with_full_heads(one_layer), 2, 2},
      {"DeltaNetOnPrompts", with_delta_net(one_layer), 40, 3, wide},
      {"Latents", with_latents(one_layer), 1, 1},
      {"LatentsOnPrompts", with_latents(one_layer), 20, 3, {{"tiles", "wgmma"}, {"attention.split_keys", "32"}}},
      {"DeltaNetOnLongPrompts", with_full_heads(), 300, 2},
      {"DeltaNetOnShortChunks", with_delta_net({{"linear_conv_kernel_dim", "3"}}), 12, 3, {{"tiles", "mma"}}},
      {"DeltaNetInALargeBatch", with_delta_net({{"linear_conv_kernel_dim", "2"}}), 40, 40},
      {"DeltaNetWithCounters", with_delta_net(), 3, 3, {{"signal", "counter"}, {"scheduler", "dynamic"}}},
      {"DeltaNetAsAGraph", with_delta_net(), 20, 2, {{"launch", "graph"}, {"tiles", "wgmma"}}},
      {"DeltaNetOnRanks", with_delta_net(), 2, 2, two_ranks},
      {"DeltaNetInFp8", with_delta_net(), 1, 1, {}, "fp8"},
      {"WideLatents", with_full_latents(one_layer), 2, 2},
      {"WideLatentsOnPrompts", with_full_latents(one_layer), 36, 2},
      {"LatentsOnShortChunks", with_latents({{"kv_lora_rank", "384"}}), 24, 3, {{"tiles", "mma"}, {"kv_page", "24"}}},
      {"LatentsInALargeBatch", with_latents({{"first_k_dense_replace", "1"}}), 40, 40},
      {"LatentsWithCounters", with_latents(), 5, 5, {{"signal", "counter"}, {"scheduler", "dynamic"}}},
      {"LatentsAsAGraph", with_latents(), 3, 3, {{"launch", "graph"}, {"fusion", "off"}}},
      {"LatentsOnRanks", with_latents({{"q_lora_rank", "64"}}), 2, 2, two_ranks},
      {"LosslessLatents", with_latents({{"kv_lora_rank", "256"}}), 1, 1, {{"packing", "lossless"}}},
      {"LatentsInFp8",
       with_latents({{"quantization_config", R"({"quant_method": "fp8", "weight_block_size": [128, 128]})"}}), 4, 4}};
}

void expect_case_is_right(runtime::Device& device, KernelBuilder build, const StatefulCase& one) {
  Workload workload = tiny_model(one.model);
  apply(workload.precision = {one.quantize}, workload.graph);
  const Target target = {.workers = device.workers(),
                         .arch = device.arch(),
                         .batch = one.batch,
                         .context = std::max(200, one.batch),
                         .sequences = one.sequences};
  const Plan plan = compile(workload.graph, one.knobs, target);
  std::mt19937 random(one.batch);
  EXPECT_LT(error_against_reference(device, build, workload, plan, random), kRoundingError);

  Checker checker(device, workload, target, build, one.knobs);
  const std::unique_ptr<Session> session = checker.admit(build(plan));
  const std::vector<float> logits = session->logits(one.batch - 1);
  session->repeat();
  session->team().finish();
  EXPECT_EQ(session->logits(one.batch - 1), logits) << "a step that is timed must repeat bit for bit";
}

void expect_recurrent_state_survives_preemption(runtime::Device& device, KernelBuilder build) {
  const Workload workload = tiny_model(with_delta_net({{"hidden_size", "64"}, {"intermediate_size", "64"}}));
  ServedModel served(device, build, workload, one_bucket(device, workload), {2, 64, 96});
  // The third takes over a slot with another's state in it.
  const std::vector cached =
      serve_and_judge(served.engine(), workload, {prompt_of(9, 1), prompt_of(11, 2), prompt_of(20, 1)}, 44);
  EXPECT_GT(served.engine().statistics().preemptions, 0);
  EXPECT_EQ(cached, std::vector(3, 0)) << "no page holds the state that a prefix ends with";
}

void expect_windows_keep_few_pages(runtime::Device& device, KernelBuilder build) {
  const Workload workload = tiny_model({{"model_type", R"("qwen2")"},
                                        {"hidden_size", "64"},
                                        {"intermediate_size", "64"},
                                        {"use_sliding_window", "true"},
                                        {"sliding_window", "20"},
                                        {"max_window_layers", "1"}});
  // Fewer than two sequences' windows with all their lead.
  ServedModel served(device, build, workload, one_bucket(device, workload),
                     {.sequences = 2, .context = 160, .window_tokens = 96});
  runtime::Engine& engine = served.engine();
  ASSERT_EQ(served.model().cache().window_table.pages, 12);
  EXPECT_EQ(serve_and_judge(engine, workload, {prompt_of(130, 1)}, 4), std::vector{0});
  EXPECT_EQ(serve_and_judge(engine, workload, {prompt_of(140, 1)}, 4), std::vector{128});
  EXPECT_EQ(serve_and_judge(engine, workload, {prompt_of(30, 1)}, 4), std::vector{0})
      << "its window was given out again";
  serve_and_judge(engine, workload, {prompt_of(5, 2), prompt_of(100, 3), prompt_of(70, 4)}, 12);
}

}  // namespace megaloom::test
