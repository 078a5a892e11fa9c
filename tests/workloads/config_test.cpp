#include "core/support/files.h"
#include "tests/support/support.h"

namespace megaloom::test {
namespace {

using Windows = std::vector<int64_t>;

ModelConfig config(const Settings& changes) { return tiny_model(changes).config; }

Windows windows(const ModelConfig& model) {
  Windows all;
  for (const LayerSpec& layer : model.layer_specs) all.push_back(layer.window);
  return all;
}

testing::AssertionResult refuses_config(const std::string& part, const Settings& changes) {
  return refuses(part, [&] { config(changes); });
}

Workload open_text(const std::string& contents) {
  const TemporaryFolder folder;
  write_file(folder / "config.json", contents);
  return open_workload(folder / "");
}

TEST(Presets, HaveTheirModelsParameterCountsInAnyLetterCase) {
  const std::map<std::string, int64_t> published = {{"SmolLM2-135M", 134515008},  {"qwen3-0.6b", 596049920},
                                                    {"LLAMA-3.2-1B", 1235814400}, {"qwen3-1.7b", 1720574976},
                                                    {"Qwen3-8B", 8190735360},     {"llama-3.1-8b", 8030261248},
                                                    {"qwen3-32b", 32762123264},   {"qwen3-30b-a3b", 30532122624},
                                                    {"Qwen2.5-0.5B", 494032768},  {"Mistral-7B", 7241732096}};
  for (const auto& [name, count] : published) EXPECT_EQ(open_workload(name).graph.parameters(), count) << name;
}

TEST(Config, ReadsExpertsUnderEitherNameAndInTheRightLayers) {
  const ModelConfig qwen =
      config(with_experts({{"num_hidden_layers", "6"}, {"decoder_sparse_step", "2"}, {"mlp_only_layers", "[3, 40]"}}));
  for (int layer = 0; layer < 6; ++layer) EXPECT_EQ(qwen.layer_specs.at(layer).has_experts, layer == 1 || layer == 5);
  EXPECT_FALSE(qwen.mixture.normalizes);
  const ModelConfig mixtral = config({{"model_type", R"("mixtral")"}, {"num_local_experts", "4"}});
  EXPECT_EQ(std::tuple(mixtral.mixture.experts, mixtral.mixture.top_k, mixtral.mixture.width), std::tuple(4, 2, 256));
  EXPECT_EQ(std::tuple(mixtral.rope.theta, mixtral.epsilon, windows(mixtral)), std::tuple(1e6, 1e-5F, Windows{0, 0}));
  EXPECT_TRUE(
      refuses_config("num_experts_per_tok is 9, and there are only 8", with_experts({{"num_experts_per_tok", "9"}})));
  EXPECT_TRUE(refuses_config("num_experts", with_experts({{"num_experts", "513"}})));
}

TEST(Config, FindsThetaWhereverItIs) {
  EXPECT_EQ(config({{"rope_theta", "1e6"}, {"rope_scaling", "null"}}).rope.theta, 1e6);
  EXPECT_EQ(config({{"rope_parameters", R"({"rope_theta": 500000})"}}).rope.theta, 5e5);
  EXPECT_EQ(config({{"rope_parameters", R"({"rope_type": "default"})"}, {"rope_theta", "2e5"}}).rope.theta, 2e5);
  Settings both = {{"rope_parameters", R"({"rope_theta": 3e5})"},
                   {"rope_scaling", R"({"type": "linear", "factor": 2})"}};
  EXPECT_TRUE(refuses_config("rope_parameters.rope_theta is 300000, but beside rope_scaling", both));
  both["rope_theta"] = "3e5";
  const ModelConfig mixed = config(both);
  EXPECT_EQ(mixed.rope.theta, 3e5);
  EXPECT_EQ(mixed.rope.frequencies[0], 0.5);
  EXPECT_EQ(mixed.rope.context, 8192);
}

TEST(Config, SaysWhatItAssumes) {
  const std::vector<std::string> assumed = config({{"head_dim", "null"}}).assumed;
  EXPECT_EQ(std::ranges::count(assumed, "rope_theta=10000"), 1);
  EXPECT_EQ(std::ranges::count(assumed, "head_dim=32"), 1);
  EXPECT_EQ(config({{"num_key_value_heads", ""}}).kv_heads, 4);
  EXPECT_EQ(config({{"model_type", R"("qwen3")"}}).head_dim, 128);
}

TEST(Config, ReadsEveryFormOfSlidingWindow) {
  EXPECT_EQ(windows(config({{"model_type", R"("mistral")"}, {"sliding_window", "8"}})), (Windows{8, 8}));
  EXPECT_EQ(windows(config({{"model_type", R"("mistral")"}, {"sliding_window", "null"}})), (Windows{0, 0}));
  EXPECT_EQ(windows(config({{"model_type", R"("mistral")"}})), (Windows{4096, 4096}));
  EXPECT_EQ(
      windows(config({{"model_type", R"("mistral")"}, {"layer_types", R"(["full_attention", "sliding_attention"])"}})),
      (Windows{0, 4096}));
  Settings qwen = {{"model_type", R"("qwen2")"}, {"sliding_window", "8"}, {"max_window_layers", "1"}};
  EXPECT_EQ(windows(config(qwen)), (Windows{0, 0}));
  qwen["use_sliding_window"] = "true";
  EXPECT_EQ(windows(config(qwen)), (Windows{0, 8}));
  qwen["layer_types"] = R"(["sliding_attention", "full_attention"])";
  EXPECT_EQ(windows(config(qwen)), (Windows{8, 0}));
}

TEST(Config, GoesByModelTypeAndElseByArchitecture) {
  EXPECT_EQ(config({{"architectures", R"(["Qwen2ForCausalLM"])"}}).architecture, "LlamaForCausalLM");
  EXPECT_EQ(config({{"architectures", R"(["Qwen2ForCausalLM"])"}, {"model_type", ""}}).architecture,
            "Qwen2ForCausalLM");
  EXPECT_TRUE(refuses_config("model_type is cohere",
                             {{"architectures", R"(["LlamaForCausalLM"])"}, {"model_type", R"("cohere")"}}));
}

TEST(Config, RefusesWithTheTrueReason) {
  EXPECT_TRUE(
      refuses_config("gpt2 (GPT2LMHeadModel)",
                     {{"model_type", R"("gpt2")"}, {"architectures", R"(["GPT2LMHeadModel"])"}, {"hidden_size", ""}}));
  EXPECT_TRUE(refuses_config("code of its own", {{"architectures", R"(["OwnForCausalLM"])"},
                                                 {"auto_map", R"({"AutoModelForCausalLM": "own.Own"})"}}));
  for (const auto& [key, value] : Settings{{"is_causal", "false"},
                                           {"attention_chunk_size", "8"},
                                           {"num_kv_shared_layers", "1"},
                                           {"per_layer_config", R"({"1": {"rms_norm_eps": 1}})"}})
    EXPECT_TRUE(refuses_config(key + " is ", {{key, value}}));
  EXPECT_TRUE(refuses_config("quantization_config.quant_method is \"bitsandbytes\"",
                             {{"quantization_config", R"({"quant_method": "bitsandbytes"})"}}));
  EXPECT_TRUE(refuses_config("hidden_act is gelu", {{"hidden_act", R"("gelu")"}}));
  EXPECT_TRUE(refuses_config("rope_scaling.type is dynamic", {{"rope_scaling", R"({"type": "dynamic"})"}}));
  EXPECT_TRUE(refuses_config("rope_type is missing", {{"rope_scaling", R"({"factor": 4})"}}));
  EXPECT_TRUE(refuses_config("partial_rotary_factor", {{"partial_rotary_factor", "0.5"}}));
  EXPECT_TRUE(refuses_config("equal groups of at most 16", {{"num_key_value_heads", "3"}}));
  EXPECT_TRUE(refuses_config("head_dim is 100", {{"head_dim", "100"}}));
  EXPECT_TRUE(refuses_config("vocab_size is missing", {{"vocab_size", ""}}));
  for (const char* absurd : {"0", "-4", "1e18", "12.5", "Infinity", "NaN", R"("128")", "[1]", "true"}) {
    EXPECT_TRUE(refuses_config("hidden_size must be a whole number", {{"hidden_size", absurd}})) << absurd;
  }
}

TEST(Json, OpensHoweverItWasSaved) {
  const std::string plain = tiny_config(
      {{"hidden_size", "1.28e2"}, {"vocab_size", "200.0"}, {"limit", "-Infinity"}, {"note", R"("NaN \" Infinity")"}});
  std::string crlf;
  std::string little = "\xFF\xFE";
  std::string big = "\xFE\xFF";
  for (const char letter : plain) {
    crlf += letter == '\n' ? "\r\n" : std::string(1, letter);
    little += {letter, '\0'};
    big += {'\0', letter};
  }
  for (const std::string& contents : {plain, "\xEF\xBB\xBF" + plain, crlf, little, big, little.substr(2)}) {
    EXPECT_EQ(open_text(contents).graph.parameters(), tiny_model().graph.parameters());
  }
}

TEST(Json, ThatIsBrokenIsRefusedWithItsPlace) {
  EXPECT_TRUE(refuses("config.json: not valid JSON: parse error at line 2", [] { open_text("{\n\"a\" 1}"); }));
  EXPECT_TRUE(refuses("not valid JSON", [] { open_text(""); }));
  EXPECT_TRUE(refuses("must hold a JSON object", [] { open_text("[]"); }));
  EXPECT_TRUE(refuses("nested more than 64", [] { open_text(std::string(100000, '[')); }));
  EXPECT_TRUE(refuses("Git LFS pointer", [] { open_text("version https://git-lfs.github.com/spec/v1\n"); }));
}

}  // namespace
}  // namespace megaloom::test
