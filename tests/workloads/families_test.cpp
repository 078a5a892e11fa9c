#include <nlohmann/json.hpp>

#include "core/compile.h"
#include "core/ir/print.h"
#include "core/support/files.h"
#include "emulator/emulated_device.h"
#include "runtime/files/checkpoint.h"
#include "tests/support/candidates.h"
#include "validate/checker.h"
#include "workloads/checkpoint/rules.h"
#include "workloads/graph_file/graph_file.h"
#include "workloads/models/decoder_graph.h"
#include "workloads/models/presets.h"

namespace megaloom::test {
namespace {

using nlohmann::json;

json preset_config(const std::string& name, const json& changes = json::object()) {
  json config = json::parse(std::ranges::find(presets(), name, &Preset::name)->config);
  config.merge_patch(changes);
  return config;
}

Workload open_config(const json& config) { return workload_from_config("config", config.dump()); }

/// As Gemma 3 27B is published: inside a wrapper, and with much left to the defaults.
json wrapped_gemma3() {
  json text = preset_config("gemma-3-27b");
  for (const char* key : {"vocab_size", "rope_theta", "rope_local_base_freq", "sliding_window_pattern", "eos_token_id",
                          "tie_word_embeddings", "max_position_embeddings", "rms_norm_eps"})
    text.erase(key);
  return {{"model_type", "gemma3"},
          {"eos_token_id", {1, 106}},
          {"text_config", text},
          {"vision_config", {{"hidden_size", 1152}}}};
}

/// What kernels that were built for one config say of another. Empty if they take it.
std::string objection(const json& built, const json& loaded) {
  const TemporaryFolder folder;
  write_file(folder / "config.json", loaded.dump());
  try {
    runtime::check_config(folder / "", checkpoint_rules(open_config(built)));
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

TEST(Families, HaveTheParametersThatTransformersCounts) {
  const std::map<std::string, int64_t> counted = {
      {"gpt-oss-20b", 20914757184},     {"gemma-3-27b", 27009346304},     {"gemma-4-26b-a4b", 25233141760},
      {"phi-4", 14659507200},           {"granite-3.3-8b", 8170864640},   {"olmo-3.1-32b", 32233522176},
      {"smollm3-3b", 3075098624},       {"ministral-3-8b", 8489553920},   {"qwen3.5-27b", 26895998464},
      {"qwen3.6-35b-a3b", 34660610688}, {"deepseek-v2-lite", 15706484224}};
  for (const auto& [name, count] : counted) {
    EXPECT_EQ(open_workload(name).graph.parameters(), count) << name;
    EXPECT_EQ(objection(preset_config(name), preset_config(name)), "") << name;
  }
}

TEST(Families, RunTheTextModelOfAKnownWrapper) {
  json config = wrapped_gemma3();
  const Workload workload = open_config(config);
  EXPECT_EQ(workload.graph.parameters(), 27009346304);
  EXPECT_EQ(workload.config.layer_specs, open_workload("gemma-3-27b").config.layer_specs);
  EXPECT_EQ(workload.config.stop_tokens, (std::vector{1, 106}));
  EXPECT_TRUE(contains(workload.notices.back(), "only its text model"));
  EXPECT_EQ(objection(preset_config("gemma-3-27b"), config), "");
  config["model_type"] = "paligemma";
  EXPECT_TRUE(refuses("model_type is paligemma, a multimodal", [&] { open_config(config); }));
}

TEST(Families, CanBeCheckedWhereScoresHaveNoScale) {
  const Workload workload = open_config(preset_config("gemma-4-26b-a4b", R"({
      "num_hidden_layers": 6, "hidden_size": 256, "intermediate_size": 64, "num_experts": 32,
      "moe_intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2, "num_global_key_value_heads": 1,
      "vocab_size": 256})"_json));
  const auto device = emulator::make_device();
  EXPECT_NO_THROW(Checker(*device, workload, Target::on(device->chip(), 1, 64), build_for_emulator, {}));
}

TEST(Families, ReadGemma4AsItIsPublishedAndAsItIsSaved) {
  const ModelConfig published = open_workload("gemma-4-26b-a4b").config;
  const LayerSpec global = published.layer_specs[5];
  EXPECT_EQ(std::tuple(global.window, global.head_dim, global.kv_heads, global.has_values),
            std::tuple(0, 512, 2, false));
  EXPECT_EQ(std::ranges::count(published.rope.frequencies, 0.0F), 192);
  json saved =
      preset_config("gemma-4-26b-a4b", {{"global_head_dim", nullptr}, {"num_global_key_value_heads", nullptr}});
  for (const char* layer : {"05", "11", "17", "23", "29"})
    saved["per_layer_config"][layer] = {{"head_dim", 512}, {"num_key_value_heads", 2}};
  EXPECT_EQ(open_config(saved).config.layer_specs, published.layer_specs);
  saved["per_layer_config"]["05"]["sliding_window"] = 8;
  EXPECT_TRUE(refuses("sliding_window cannot be set for a single layer", [&] { open_config(saved); }));
}

TEST(Families, RefuseWhatTheyLackByName) {
  const std::vector<std::tuple<std::string, std::string, json>> changes = {
      {"gemma-4-26b-a4b", "hidden_size_per_layer_input", 256},
      {"gemma-4-26b-a4b", "num_kv_shared_layers", 4},
      {"gemma-4-26b-a4b", "use_bidirectional_attention", "all"},
      {"gemma-4-26b-a4b", "global_head_dim", 384},
      {"gemma-3-27b", "attn_logit_softcapping", 50},
      {"gemma-3-27b", "hidden_activation", "relu"},
      {"gpt-oss-20b", "swiglu_limit", 10},
      {"phi-4", "partial_rotary_factor", 0.3},
      {"smollm3-3b", "use_sliding_window", true},
      {"smollm3-3b", "no_rope_layers", {1, 0}}};
  for (const auto& [preset, key, value] : changes) {
    const json config = preset_config(preset, {{key, value}});
    EXPECT_TRUE(refuses(key + " ", [&] { open_config(config); }));
  }
  EXPECT_TRUE(refuses("q_norm.weight normalizes all heads together",
                      [] { compile(open_workload("olmo-3.1-32b").cut(1).graph, {{"devices", "0,0"}}, {}); }));
}

TEST(Families, LetNoBundleTakeOtherMathematics) {
  const std::vector<std::tuple<std::string, std::string, json>> changes = {
      {"gemma-3-27b", "query_pre_attn_scalar", 128},  {"gemma-3-27b", "rope_local_base_freq", 1e5},
      {"gemma-3-27b", "sliding_window_pattern", 2},   {"gemma-4-26b-a4b", "final_logit_softcapping", 20},
      {"granite-3.3-8b", "residual_multiplier", 0.5}, {"phi-4", "partial_rotary_factor", 0.5},
      {"smollm3-3b", "no_rope_layer_interval", 3}};
  for (const auto& [preset, key, value] : changes)
    EXPECT_TRUE(contains(objection(preset_config(preset), preset_config(preset, {{key, value}})), key));
  const auto rotating = [](const json& layers) {
    return preset_config("smollm3-3b", {{"num_hidden_layers", 3}, {"no_rope_layers", layers}});
  };
  EXPECT_TRUE(contains(objection(rotating({1, 1, 0}), rotating({1, 0, 1})), "no_rope_layers"));
}

TEST(Families, TakeLongropesFactorsByTheContext) {
  const json scaling = {
      {"type", "longrope"}, {"short_factor", std::vector(64, 2)}, {"long_factor", std::vector(64, 4)}};
  Workload workload = open_config(preset_config("phi-4", {{"rope_scaling", scaling}})).cut(1);
  const auto first_frequency = [&] { return workload.graph[workload.graph.find(kRopeFrequencies)].values.front(); };
  workload.fit_rope(4096);
  EXPECT_EQ(std::pair(first_frequency(), workload.config.rope.context), std::pair(0.5F, int64_t{4096}));
  workload.fit_rope(4097);
  EXPECT_EQ(std::pair(first_frequency(), workload.config.rope.context), std::pair(0.25F, int64_t{16384}));
}

// Each operator that a token must pass through costs a hop.
TEST(Families, FuseWhatTheyAddToALayer) {
  const auto operators_a_layer = [](const std::string& preset) {
    const Plan plan = compile(open_workload(preset).cut(2).graph, {}, {.context = 16});
    return std::ranges::count_if(plan.graph.nodes, [](const Node& node) {
      return node.scope == "layers.1." && !node.role.starts_with("attention_");
    });
  };
  for (const char* preset : {"phi-4", "granite-3.3-8b", "smollm3-3b", "ministral-3-8b"})
    EXPECT_EQ(operators_a_layer(preset), operators_a_layer("llama-3.1-8b")) << preset;
  EXPECT_EQ(operators_a_layer("gpt-oss-20b"), operators_a_layer("qwen3-30b-a3b"));
  EXPECT_EQ(operators_a_layer("gemma-3-27b"), operators_a_layer("llama-3.1-8b") + 2);
  // The MLP and its norm work beside the router.
  EXPECT_EQ(operators_a_layer("gemma-4-26b-a4b"), operators_a_layer("qwen3-30b-a3b") + 4);
}

TEST(Families, FindRowsOfAStoredMatrix) {
  const std::array<float, 12> values = {0, 1, 10, 11, 20, 21, 30, 31, 40, 41, 50, 51};
  runtime::Checkpoint checkpoint({});
  checkpoint.add({{"F32", {6, 2}, std::as_bytes(std::span(values))}, "w"});
  const runtime::EncodedWeight rows = checkpoint.weight("w[1:3/3]").value_or(runtime::EncodedWeight());
  ASSERT_EQ(rows.shape, (std::vector<int64_t>{4, 2}));
  EXPECT_EQ(std::pair(rows.stored.number(1, 0), rows.stored.number(2, 1)), std::pair(20.0F, 41.0F));
  EXPECT_TRUE(refuses("must have a multiple of 4 rows", [&] { std::ignore = checkpoint.weight("w[0:2/4]"); }));
  for (const char* name : {"w[2:2/3]", "w[0:4/3]", "w[0:1/0]", "w[0:1/3]x", "w[-1:1/3]", "w[", "0:1/3]"})
    EXPECT_FALSE(checkpoint.weight(name)) << name;
}

/// Every block that a family can ask for and that needs no layer of its own.
Workload model_of_all_blocks() {
  Workload workload =
      tiny_model(with_experts({{"head_dim", "32"}, {"num_experts", "12"}, {"num_experts_per_tok", "3"}}));
  ModelConfig& model = workload.config;
  model.mixture = {12, 3, 48, true, true, 1.5, 4, 2, true, "gate", 40, "shared", true};
  model.layer_specs = {
      {.window = 5, .head_norms = true, .has_experts = true, .value_norm = true, .output_gate = true, .sinks = true}};
  model.norms_add_one = true;
  model.scalars = {2, 0.5, 0.75, 3, 0.1, 0.5, 4};
  model.rope.frequencies.resize(4);
  workload.graph = build_decoder(model);
  return workload;
}

class AllBlocks : public testing::TestWithParam<int> {};

TEST_P(AllBlocks, MatchTheReferenceFromAGraphFile) {
  const TemporaryFolder folder;
  write_file(folder / "model.json", graph_file_text(model_of_all_blocks()));
  const Workload workload = open_workload(folder / "model.json");
  EXPECT_EQ(print_graph(workload.graph), print_graph(model_of_all_blocks().graph));
  const Target target = {.workers = 6, .batch = GetParam(), .context = 40, .sequences = std::min(GetParam(), 2)};
  std::mt19937 random(0);
  const auto device = emulator::make_device(target.workers);
  EXPECT_LT(error_against_reference(*device, build_for_emulator, workload, compile(workload.graph, {}, target), random),
            kRoundingError);
}

INSTANTIATE_TEST_SUITE_P(Tokens, AllBlocks, testing::Values(1, 40));

}  // namespace
}  // namespace megaloom::test
