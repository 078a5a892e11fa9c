// Ministral 3 and Devstral 2: Mistral with YaRN, and a scale of the scores that grows with the position.

#include "workloads/models/family.h"

namespace megaloom {
namespace {

void read_ministral3(ConfigReader& config, ModelConfig& model) {
  read_heads(config, model, {.kv_heads = 8, .head_dim = 128});
  read_windows(config, model, {});
  model.epsilon = config.positive("rms_norm_eps", 1e-5);
  model.tied = config.flag("tie_word_embeddings", model.is_multimodal);
  read_rope(config, model, {.positions = 262144, .needs_type = true});
  const std::string rope = "rope_scaling|rope_parameters.";
  model.scalars.growth = static_cast<float>(config.read({rope + "llama_4_scaling_beta"}).number());
  model.scalars.growth_period = config.size({rope + "original_max_position_embeddings"}, kMaxPositions);
}

}  // namespace

Family ministral3() {
  return {.model_types = {"ministral3"},
          .architecture = "Ministral3ForCausalLM",
          .read = read_ministral3,
          .tensors = multimodal_tensors(),
          .usual_stop_token = "2",
          .wrappers = {"mistral3"}};
}

}  // namespace megaloom
