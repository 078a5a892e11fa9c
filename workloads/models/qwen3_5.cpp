// Qwen3.5 and 3.6, dense or with experts. Most layers have Gated DeltaNet in place of attention. The others rotate a
// part of each head, and gate its result.

#include <fmt/core.h>

#include "core/support/text.h"
#include "workloads/models/family.h"

namespace megaloom {
namespace {

constexpr const char* kRecurrentType = "linear_attention";
constexpr const char* kFullType = "full_attention";

void place_recurrent_layers(ConfigReader& config, ModelConfig& model) {
  const JsonField types = config.peek("layer_types");
  const std::vector<JsonField> items = types ? types.items() : std::vector<JsonField>();
  if (types && std::ssize(items) != model.layers()) types.refuse("must have one entry per layer");
  for (const JsonField& type : items) {
    if (type.text() != kRecurrentType && type.text() != kFullType)
      type.refuse(fmt::format("is {}; it must be {} or {}", type.text(), kRecurrentType, kFullType));
  }
  const int64_t period = types ? std::ranges::find(items, kFullType, &JsonField::text) - items.begin() + 1
                               : config.peek_integer("full_attention_interval", 1, kMaxPositions, 4);
  bool is_periodic = true;
  for (int layer = 0; layer < model.layers(); ++layer) {
    const bool by_period = (layer + 1) % period != 0;
    model.layer_specs[layer].is_recurrent = types ? items[layer].text() == kRecurrentType : by_period;
    is_periodic &= model.layer_specs[layer].is_recurrent == by_period;
  }
  const auto type_of = [](const LayerSpec& layer) { return layer.is_recurrent ? kRecurrentType : kFullType; };
  std::vector<ConfigReader::Setting> ways = {{{"layer_types"}, join(model.layer_specs, ", ", type_of)}};
  if (is_periodic) ways.push_back({{"full_attention_interval"}, std::to_string(period), "4", "4", "layer_types"});
  config.expect(ways);
}

void read_recurrence(ConfigReader& config, RecurrentConfig& own) {
  own = {.key_heads = config.integer("linear_num_key_heads", 1, kMaxHeads, 16),
         .heads = config.integer("linear_num_value_heads", 1, kMaxHeads, 32),
         .key_dim = config.multiple("linear_key_head_dim", kFragment, DeltaNet::kMaxHeadDim, 128),
         .value_dim = config.multiple("linear_value_head_dim", kFragment, DeltaNet::kMaxHeadDim, 128),
         .taps = config.integer("linear_conv_kernel_dim", 2, DeltaNet::kMaxTaps, 4)};
  if (own.heads % own.key_heads != 0) {
    config.peek("linear_num_key_heads")
        .refuse(fmt::format("is {}; it must divide the {} value heads", own.key_heads, own.heads));
  }
}

void read_hybrid(ConfigReader& config, ModelConfig& model, int64_t usual_kv_heads) {
  const bool bias = config.flag("attention_bias");
  std::ranges::fill(model.layer_specs, LayerSpec{.qkv_bias = bias,
                                                 .output_bias = bias,
                                                 .head_norms = true,
                                                 .has_experts = model.mixture.experts > 0,
                                                 .output_gate = true});
  read_heads(config, model, {.heads = 16, .kv_heads = usual_kv_heads, .head_dim = 256});
  place_recurrent_layers(config, model);
  read_recurrence(config, model.recurrent);
  config.only("attn_output_gate", "true", "and attention without its gate is not supported");
  model.epsilon = config.positive("rms_norm_eps", 1e-6);
  model.norms_add_one = true;
  model.tied = config.flag("tie_word_embeddings");
  // For text, the three axes of its multimodal rope have the same position.
  read_rope(config, model, {.positions = 32768, .share = 0.25});
}

void read_qwen3_5(ConfigReader& config, ModelConfig& model) { read_hybrid(config, model, 4); }

void read_qwen3_5_moe(ConfigReader& config, ModelConfig& model) {
  model.mixture = {.width = config.size({"moe_intermediate_size"}, kMaxWidth),
                   .normalizes = true,
                   .shared_width = config.size({"shared_expert_intermediate_size"}, kMaxWidth),
                   .shared_module = "shared_expert",
                   .gates_shared = true};
  read_experts(config, model, {.count_keys = {"num_experts"}, .top_k = 8});
  read_hybrid(config, model, 2);
}

View gated_delta_net(DecoderBuilder& decoder, View input) {
  const auto [key_heads, heads, key_dim, value_dim, taps] = decoder.model.recurrent;
  const int64_t keys = key_heads * key_dim;
  const int64_t values = heads * value_dim;
  const auto project = [&](const char* role, const std::string& module, int64_t outputs) {
    return decoder.project(role, "linear_attn." + module, input, outputs, false);
  };
  // As three matrices, ranks can divide each by its heads.
  const auto project_rows = [&](const char* role, int64_t first, int64_t outputs) {
    return project(role, rows_of("in_proj_qkv", first, first + outputs, 2 * keys + values), outputs);
  };
  const View result = decoder.recur("linear_attn", {.query = project_rows("q", 0, keys),
                                                    .key = project_rows("k", keys, keys),
                                                    .value = project_rows("v", 2 * keys, values),
                                                    .gate = project("z", "in_proj_z", values),
                                                    .rate = project("b", "in_proj_b", heads),
                                                    .decay = project("a", "in_proj_a", heads)});
  return decoder.project_back("out", "linear_attn.out_proj", result, false);
}

View hybrid_mixer(DecoderBuilder& decoder, const LayerSpec& layer, View input) {
  return layer.is_recurrent ? gated_delta_net(decoder, input) : llama_attention(decoder, layer, input);
}

Family hybrid_family(const std::string& type, const std::string& architecture, decltype(Family::read) read) {
  Family family = {{type + "_text"}, architecture, read, llama_layer_with<hybrid_mixer>, multimodal_tensors()};
  family.tensors.left_out.emplace_back("mtp.");  // the layer that drafts tokens
  family.wrappers = {type};
  return family;
}

}  // namespace

Family qwen3_5() { return hybrid_family("qwen3_5", "Qwen3_5ForCausalLM", read_qwen3_5); }

Family qwen3_5_moe() {
  Family family = hybrid_family("qwen3_5_moe", "Qwen3_5MoeForCausalLM", read_qwen3_5_moe);
  family.tensors.fused_experts = fused_experts();
  family.has_dense_mlp = false;
  return family;
}

}  // namespace megaloom
