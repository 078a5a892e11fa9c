#include "core/support/files.h"
#include "runtime/files/config.h"
#include "tests/support/support.h"
#include "workloads/checkpoint/rules.h"

namespace megaloom::test {
namespace {

Settings operator+(const Settings& base, Settings changes) {
  changes.insert(base.begin(), base.end());
  return changes;
}

Settings family(const std::string& model_type) { return {{"model_type", '"' + model_type + '"'}}; }

/// What kernels that were built for one config say of a folder with another. Empty if they take it.
std::string complaint(const Settings& built, const Settings& loaded, const std::string& generation = "") {
  const TemporaryFolder folder;
  write_file(folder / "config.json", tiny_config(loaded));
  if (!generation.empty()) write_file(folder / "generation_config.json", generation);
  const CheckpointRules rules = checkpoint_rules(tiny_model(built));
  try {
    runtime::check_config(folder / "", rules);
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

void expect_same(const std::vector<Settings>& spellings) {
  for (const Settings& built : spellings) {
    for (const Settings& loaded : spellings) EXPECT_EQ(complaint(built, loaded), "") << tiny_config(built);
  }
}

void expect_each_named(const Settings& base, const Settings& changes) {
  for (const auto& [key, value] : changes) {
    const Settings changed = base + Settings{{key, value}};
    EXPECT_TRUE(contains(complaint(base, changed), key));
    EXPECT_NE(complaint(changed, base), "") << key;
  }
}

TEST(ConfigComparison, NamesEveryKeyThatDiffers) {
  const std::string said = complaint(family("mistral") + Settings{{"sliding_window", "4096"}, {"rope_theta", "1e4"}},
                                     family("mistral") + Settings{{"sliding_window", "null"}, {"rope_theta", "1e6"}});
  EXPECT_TRUE(contains(said, "sliding_window is null in config.json (built for 4096)"));
  EXPECT_TRUE(contains(said, "rope_theta is 1000000.0 in config.json (built for 10000)"));
}

TEST(ConfigComparison, RefusesOtherMathematics) {
  expect_each_named({}, {{"model_type", R"("qwen2")"},
                         {"rms_norm_eps", "1e-5"},
                         {"rope_theta", "5e5"},
                         {"rope_scaling", R"({"type": "linear", "factor": 2})"},
                         {"num_attention_heads", "8"},
                         {"head_dim", "16"},
                         {"attention_bias", "true"},
                         {"tie_word_embeddings", "true"},
                         {"eos_token_id", "[2, 7]"}});
  expect_each_named(with_experts(), {{"num_experts_per_tok", "3"},
                                     {"norm_topk_prob", "true"},
                                     {"mlp_only_layers", "[1]"},
                                     {"decoder_sparse_step", "2"},
                                     {"use_sliding_window", "true"}});
  expect_each_named(
      family("qwen2") + Settings{{"use_sliding_window", "true"}, {"sliding_window", "8"}, {"max_window_layers", "1"}},
      {{"use_sliding_window", "false"},
       {"sliding_window", "9"},
       {"max_window_layers", "0"},
       {"layer_types", R"(["sliding_attention", "full_attention"])"}});
  expect_each_named(family("mistral"),
                    {{"sliding_window", "null"}, {"layer_types", R"(["full_attention", "sliding_attention"])"}});
  const Settings yarn = {{"rope_scaling", R"({"type": "yarn", "factor": 4})"}};
  expect_each_named(yarn, {{"max_position_embeddings", "8192"}, {"original_max_position_embeddings", "64"}});
  for (const std::string key : {"beta_fast", "attention_factor"})
    EXPECT_TRUE(
        contains(complaint(yarn, {{"rope_scaling", R"({"type": "yarn", "factor": 4, ")" + key + R"(": 9})"}}), key));
  for (const auto& [key, value] :
       Settings{{"hidden_act", R"("gelu")"}, {"is_causal", "false"}, {"partial_rotary_factor", "0.5"}})
    EXPECT_TRUE(contains(complaint({}, {{key, value}}), key));
}

TEST(ConfigComparison, TakesALongerContextAndNoShorterOne) {
  EXPECT_EQ(complaint({}, {{"max_position_embeddings", "8192"}}), "");
  EXPECT_TRUE(contains(complaint({}, {{"max_position_embeddings", "512"}}), "max_position_embeddings"));
}

TEST(ConfigComparison, ReadsTheGenerationConfigFirst) {
  const Settings stops = {{"eos_token_id", "[5, 7]"}};
  EXPECT_EQ(complaint(stops, {{"eos_token_id", "5"}}, R"({"eos_token_id": [7, 5], "temperature": 0.6})"), "");
  EXPECT_TRUE(
      contains(complaint(stops, stops, R"({"eos_token_id": 5})"), "eos_token_id is 5 in generation_config.json"));
  EXPECT_TRUE(contains(complaint({}, {}, R"({"repetition_penalty": 1.1})"), "repetition_penalty"));
  EXPECT_TRUE(contains(complaint({}, {}, R"({"suppress_tokens": [3]})"), "suppress_tokens"));
}

TEST(ConfigComparison, TakesOtherSpellings) {
  expect_same(
      {{},
       {{"hidden_size", "128.0"}, {"head_dim", "32"}, {"rms_norm_eps", "9.999999974752427e-07"}, {"mlp_bias", "false"}},
       {{"rope_theta", "1e4"}, {"rope_scaling", "null"}, {"hidden_act", R"("swish")"}, {"eos_token_id", "[2]"}},
       {{"rope_parameters", R"({"rope_type": "default", "rope_theta": 10000.0})"}, {"rope_scaling", "{}"}},
       {{"model_type", ""}, {"architectures", R"(["LlamaForCausalLM"])"}, {"repetition_penalty", "1.0"}}});
  expect_same({{{"rope_theta", "1e6"},
                {"rope_scaling", R"({"type": "yarn", "factor": 4, "original_max_position_embeddings": 1024})"}},
               {{"rope_parameters", R"({"rope_type": "yarn", "rope_theta": 1e6, "beta_fast": 32})"},
                {"original_max_position_embeddings", "1024"}}});
  expect_same(
      {with_experts(), with_experts({{"num_experts", ""}, {"num_local_experts", "8"}, {"mlp_only_layers", "[]"}})});
}

TEST(ConfigComparison, TakesOtherSpellingsOfAWindow) {
  const Settings on = family("qwen3") + Settings{{"use_sliding_window", "true"}};
  expect_same({family("qwen3"), family("qwen3") + Settings{{"sliding_window", "8"}, {"max_window_layers", "0"}}, on,
               on + Settings{{"sliding_window", "null"}, {"max_window_layers", "0"}},
               on + Settings{{"layer_types", R"(["full_attention", "full_attention"])"}, {"max_window_layers", "0"}}});
  expect_same(
      {on + Settings{{"max_window_layers", "1"}},
       on + Settings{{"sliding_window", "4096"}, {"layer_types", R"(["full_attention", "sliding_attention"])"}}});
  expect_same({family("mistral"),
               family("ministral") + Settings{{"layer_types", R"(["sliding_attention", "sliding_attention"])"}}});
}

TEST(ConfigComparison, TakesAModelsOwnFolderAndWhatHasNoConfig) {
  for (const auto& model : std::filesystem::directory_iterator(fixture("models")))
    EXPECT_NO_THROW(runtime::check_config(model.path(), checkpoint_rules(open_workload(model.path())))) << model;
  const CheckpointRules other = checkpoint_rules(tiny_model());
  EXPECT_TRUE(refuses("another config", [&] { runtime::check_config(fixture("models/qwen3"), other); }));
  EXPECT_NO_THROW(runtime::check_config(fixture("models/qwen3/model.safetensors"), other));
  EXPECT_NO_THROW(runtime::check_config(fixture("models"), other));
}

}  // namespace
}  // namespace megaloom::test
