// Llama without biases, and with a sliding window.

#include "workloads/models/family.h"

namespace megaloom {
namespace {

void read_mistral(ConfigReader& config, ModelConfig& model) {
  read_heads(config, model, {.kv_heads = 8});
  read_windows(config, model, {.size = 4096, .has_layer_types = true});
  model.epsilon = config.positive("rms_norm_eps", 1e-6);
  model.tied = config.flag("tie_word_embeddings", model.is_multimodal);
  read_rope(config, model, {.positions = 131072});
}

}  // namespace

// transformers saves a Mistral that has layer_types as a Ministral.
Family mistral() {
  return {.model_types = {"mistral", "ministral"},
          .architecture = "MistralForCausalLM",
          .read = read_mistral,
          .tensors = multimodal_tensors(),
          .usual_stop_token = "2",
          .wrappers = {"mistral3"}};
}

}  // namespace megaloom
