// SmolLM3: Llama with no rotation in every fourth layer.

#include "workloads/models/family.h"

namespace megaloom {
namespace {

void read_smollm3(ConfigReader& config, ModelConfig& model) {
  const bool bias = config.flag("attention_bias");
  std::ranges::fill(model.layer_specs,
                    LayerSpec{.qkv_bias = bias, .output_bias = bias, .mlp_bias = config.flag("mlp_bias")});
  read_heads(config, model, {.heads = 16, .kv_heads = 4});
  config.only("use_sliding_window", "false", "and this family's windows are not supported");
  model.epsilon = config.positive("rms_norm_eps", 1e-6);
  model.tied = config.flag("tie_word_embeddings", true);
  read_rope(config, model, {.positions = 32768, .theta = 2e6});

  // Despite its name, the list has 1 for a layer that rotates.
  const JsonField list = config.read({"no_rope_layers"});
  const std::vector<JsonField> rotates = list ? list.items() : std::vector<JsonField>();
  if (list && std::ssize(rotates) < model.layers()) list.refuse("must have one entry per layer");
  const int64_t period = list ? 0 : config.integer("no_rope_layer_interval", 1, kMaxPositions, 4);
  for (int layer = 0; layer < model.layers(); ++layer) {
    if (list ? rotates[layer].integer(0, 1) == 0 : (layer + 1) % period == 0)
      model.layer_specs[layer].rope = LayerSpec::Rope::kNone;
  }
}

}  // namespace

Family smollm3() {
  return {.model_types = {"smollm3"},
          .architecture = "SmolLM3ForCausalLM",
          .read = read_smollm3,
          .usual_stop_token = "128001"};
}

}  // namespace megaloom
