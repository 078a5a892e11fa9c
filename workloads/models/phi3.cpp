// Phi-3 and Phi-4: Llama, stored with its sibling projections stacked. A part of each head may rotate, with longrope.

#include "workloads/models/family.h"

namespace megaloom {
namespace {

void read_phi3(ConfigReader& config, ModelConfig& model) {
  read_heads(config, model, {});
  read_windows(config, model, {});
  model.epsilon = config.positive("rms_norm_eps", 1e-5);
  model.tied = config.flag("tie_word_embeddings");
  read_rope(config, model, {.positions = 4096, .share = 1, .is_longrope = true});

  const int64_t queries = model.heads * model.head_dim;
  const int64_t keys = model.kv_heads * model.head_dim;
  const int64_t all = queries + 2 * keys;
  const int64_t width = model.intermediate;
  model.stored_as = {{"self_attn.q_proj", rows_of("self_attn.qkv_proj", 0, queries, all)},
                     {"self_attn.k_proj", rows_of("self_attn.qkv_proj", queries, queries + keys, all)},
                     {"self_attn.v_proj", rows_of("self_attn.qkv_proj", queries + keys, all, all)},
                     {"mlp.gate_proj", rows_of("mlp.gate_up_proj", 0, width, 2 * width)},
                     {"mlp.up_proj", rows_of("mlp.gate_up_proj", width, 2 * width, 2 * width)}};
}

}  // namespace

Family phi3() {
  return {.model_types = {"phi3"}, .architecture = "Phi3ForCausalLM", .read = read_phi3, .usual_stop_token = "32000"};
}

}  // namespace megaloom
