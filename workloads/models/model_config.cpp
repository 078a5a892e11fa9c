#include "workloads/models/model_config.h"

#include <fmt/core.h>

#include <array>

#include "core/ops/attention.h"
#include "core/ops/route.h"
#include "core/support/text.h"
#include "runtime/files/json.h"
#include "workloads/models/rope.h"

namespace megaloom {
namespace {

constexpr int64_t kMaxWidth = 1 << 18;
constexpr int64_t kMaxVocabulary = 1 << 21;
constexpr int64_t kMaxLayers = 256;
constexpr int64_t kMaxHeads = 1024;
constexpr int64_t kMaxPositions = 1 << 30;

enum class Family : std::uint8_t { kLlama, kMistral, kQwen2, kQwen3 };

struct Architecture {
  Family family;
  const char* name;
  const char* model_type;
  int64_t default_kv_heads;  ///< 0: as many as query heads
  int64_t default_positions;
  bool has_experts = false;
};

constexpr std::array<Architecture, 6> kArchitectures = {{
    {Family::kLlama, "LlamaForCausalLM", "llama", 0, 2048},
    {Family::kMistral, "MistralForCausalLM", "mistral", 8, 131072},
    {Family::kQwen2, "Qwen2ForCausalLM", "qwen2", 32, 32768},
    {Family::kQwen3, "Qwen3ForCausalLM", "qwen3", 32, 32768},
    {Family::kMistral, "MixtralForCausalLM", "mixtral", 8, 131072, true},
    {Family::kQwen3, "Qwen3MoeForCausalLM", "qwen3_moe", 4, 32768, true},
}};

const Architecture& find_architecture(const JsonField& root) {
  const bool named = root["architectures"] && !root["architectures"].items().empty();
  const JsonField field = named ? root["architectures"].items().front() : root["model_type"];
  if (!field) root["architectures"].refuse("is missing, and so is model_type; is this a Hugging Face config.json?");
  for (const Architecture& known : kArchitectures) {
    if (lower_case(field.text()) == lower_case(named ? known.name : known.model_type)) return known;
  }
  const bool mixture = root["num_experts_per_tok"] && root["num_experts_per_tok"].number() > 0;
  field.refuse(fmt::format("is {}, {} that is not supported; use one of {}", field.text(),
                           mixture ? "a mixture-of-experts architecture" : "an architecture",
                           join(kArchitectures, ", ", [](const Architecture& known) { return known.name; })));
}

class Reader {
 public:
  explicit Reader(const JsonField& root) : root_(root), architecture_(find_architecture(root)) {}

  ModelConfig read() && {
    refuse_unsupported();
    config_.architecture = architecture_.name;
    config_.vocabulary = root_["vocab_size"].integer(1, kMaxVocabulary);
    config_.hidden = root_["hidden_size"].integer(1, kMaxWidth);
    config_.intermediate = root_["intermediate_size"].integer(1, kMaxWidth);
    read_heads();
    read_windows();
    if (architecture_.has_experts) read_mixture();
    const JsonField epsilon = root_["rms_norm_eps"];
    config_.epsilon = static_cast<float>(epsilon ? epsilon.positive() : assume(epsilon, is_mixtral() ? 1e-5 : 1e-6));
    config_.tied = flag("tie_word_embeddings");
    config_.output_bias = (is(Family::kLlama) || is(Family::kQwen3)) && flag("attention_bias");
    config_.qkv_bias = config_.output_bias || is(Family::kQwen2);
    config_.mlp_bias = is(Family::kLlama) && flag("mlp_bias");
    config_.head_norms = is(Family::kQwen3);
    config_.stop_tokens = read_stop_tokens(root_["eos_token_id"]);
    const int64_t positions = integer("max_position_embeddings", 1, kMaxPositions, architecture_.default_positions);
    config_.rope = read_rope(root_, config_.head_dim, positions, is_mixtral() ? 1e6 : 1e4, config_.assumed);
    return std::move(config_);
  }

 private:
  [[nodiscard]] bool is(Family family) const { return architecture_.family == family; }
  [[nodiscard]] bool is_mixtral() const { return is(Family::kMistral) && architecture_.has_experts; }

  template <class Value>
  Value assume(const JsonField& field, Value value) {
    config_.assumed.push_back(fmt::format("{}={}", field.name(), value));
    return value;
  }
  int64_t integer(const char* key, int64_t least, int64_t most, int64_t fallback) {
    return root_[key] ? root_[key].integer(least, most) : assume(root_[key], fallback);
  }
  bool flag(const char* key) { return root_[key] ? root_[key].boolean() : assume(root_[key], false); }

  void refuse_unsupported() const {
    for (const char* key : {"quantization_config", "compression_config", "quantization"}) {
      if (!root_[key]) continue;
      const JsonField method = root_[key]["quant_method"];
      root_[key].refuse(
          fmt::format("says that the weights are quantized{}; use a bfloat16, float16 or float32 checkpoint",
                      method ? " (" + method.text() + ")" : ""));
    }
    const JsonField activation = root_["hidden_act"];
    if (activation && activation.text() != "silu" && activation.text() != "swish") {
      activation.refuse(fmt::format("is {}, and only silu is supported", activation.text()));
    }
  }

  void read_heads() {
    config_.heads = root_["num_attention_heads"].integer(1, kMaxHeads);
    const JsonField kv_heads = root_["num_key_value_heads"];
    const bool has_default = kv_heads.is_absent() && architecture_.default_kv_heads != 0;
    config_.kv_heads =
        integer("num_key_value_heads", 1, kMaxHeads, has_default ? architecture_.default_kv_heads : config_.heads);
    if (config_.heads % config_.kv_heads != 0 || config_.heads / config_.kv_heads > Attention::kMaxGroup) {
      kv_heads.refuse(fmt::format("is {}; it must divide the {} query heads into equal groups of at most {}",
                                  config_.kv_heads, config_.heads, Attention::kMaxGroup));
    }
    const bool is_dense_qwen3 = is(Family::kQwen3) && !architecture_.has_experts;
    config_.head_dim = integer("head_dim", 1, kMaxWidth, is_dense_qwen3 ? 128 : config_.hidden / config_.heads);
    if (config_.head_dim == 0 || config_.head_dim % kRowAlignment != 0 || config_.head_dim > Attention::kMaxHeadDim) {
      root_["head_dim"].refuse(
          fmt::format("is {}; it must be a multiple of 8, up to {}", config_.head_dim, Attention::kMaxHeadDim));
    }
  }

  void read_windows() {
    config_.windows.assign(root_["num_hidden_layers"].integer(1, kMaxLayers), 0);
    if (is(Family::kLlama) || (!is(Family::kMistral) && !flag("use_sliding_window"))) return;
    const JsonField size = root_["sliding_window"];
    if (!size && (!size.is_absent() || is_mixtral())) return;
    const int64_t window = integer("sliding_window", 1, kMaxPositions, 4096);

    if (const JsonField types = root_["layer_types"]; types && !architecture_.has_experts) {
      const std::vector<JsonField> layers = types.items();
      if (layers.size() != config_.windows.size()) types.refuse("must have one entry per layer");
      for (std::size_t layer = 0; layer < layers.size(); ++layer) {
        const std::string type = layers[layer].text();
        if (type != "sliding_attention" && type != "full_attention") {
          layers[layer].refuse("is " + type + "; it must be full_attention or sliding_attention");
        }
        config_.windows[layer] = type == "sliding_attention" ? window : 0;
      }
      return;
    }
    const int64_t full_layers =
        is(Family::kMistral) || architecture_.has_experts ? 0 : integer("max_window_layers", 0, kMaxPositions, 28);
    for (int64_t layer = full_layers; layer < config_.layers(); ++layer) config_.windows[layer] = window;
  }

  void read_mixture() {
    MixtureConfig& mixture = config_.mixture;
    const char* count =
        root_["num_local_experts"] || (is_mixtral() && !root_["num_experts"]) ? "num_local_experts" : "num_experts";
    mixture.experts = root_[count].integer(1, Route::kMaxExperts);
    mixture.top_k = integer("num_experts_per_tok", 1, Route::kMaxTopK, is_mixtral() ? 2 : 8);
    if (mixture.top_k > mixture.experts) {
      root_["num_experts_per_tok"].refuse(
          fmt::format("is {}, and there are only {} experts", mixture.top_k, mixture.experts));
    }
    mixture.width = is_mixtral() ? config_.intermediate : root_["moe_intermediate_size"].integer(1, kMaxWidth);
    mixture.normalizes = is_mixtral() || flag("norm_topk_prob");
    const int64_t step = is_mixtral() ? 1 : integer("decoder_sparse_step", 1, kMaxPositions, 1);
    for (int layer = 1; layer <= config_.layers(); ++layer) mixture.layers.push_back(layer % step == 0);
    if (is_mixtral() || !root_["mlp_only_layers"]) return;
    for (const JsonField& dense : root_["mlp_only_layers"].items()) {
      if (const int64_t layer = dense.integer(0, kMaxPositions); layer < config_.layers())
        mixture.layers[layer] = false;
    }
  }

  const JsonField& root_;
  const Architecture& architecture_;
  ModelConfig config_;
};

}  // namespace

ModelConfig read_model_config(const JsonField& root) { return Reader(root).read(); }

std::vector<int> read_stop_tokens(const JsonField& field) {
  if (!field) return {};
  std::vector<int> tokens;
  for (const JsonField& id : field.is_list() ? field.items() : std::vector{field}) {
    tokens.push_back(static_cast<int>(id.integer(-1, kMaxVocabulary)));
  }
  return tokens;
}

}  // namespace megaloom
