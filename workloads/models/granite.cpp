// Granite: Llama with factors on the embedding, the scores, each block's result and the logits.

#include "workloads/models/family.h"

namespace megaloom {
namespace {

void read_granite(ConfigReader& config, ModelConfig& model) {
  llama().read(config, model);
  model.scalars = {.embedding = config.positive("embedding_multiplier", 1),
                   .residual = config.positive("residual_multiplier", 1),
                   .logits = 1 / config.positive("logits_scaling", 1),
                   .scores = config.positive("attention_multiplier", 1)};
}

}  // namespace

Family granite() {
  return {
      .model_types = {"granite"}, .architecture = "GraniteForCausalLM", .read = read_granite, .usual_stop_token = "2"};
}

}  // namespace megaloom
