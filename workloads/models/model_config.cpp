#include "workloads/models/model_config.h"

#include <fmt/core.h>

#include "core/support/text.h"
#include "runtime/files/quantization.h"
#include "workloads/models/family.h"

namespace megaloom {
namespace {

using runtime::canonical;

constexpr int64_t kMaxVocabulary = 1 << 21;
constexpr int64_t kMaxLayers = 256;

const std::vector<Family>& families() {
  static const std::vector<Family> kFamilies = {
      llama(),      mistral(), qwen2(),   qwen3(),       mixtral(),     qwen3_moe(),
      gpt_oss(),    gemma3(),  gemma4(),  granite(),     olmo3(),       phi3(),
      ministral3(), smollm3(), qwen3_5(), qwen3_5_moe(), deepseek_v2(), glm4_moe_lite(),
  };
  return kFamilies;
}

/// By model_type, as in transformers. Training frameworks rename the class in `architectures`.
const Family& read_family(ConfigReader& config) {
  const JsonField type = config.peek("model_type");
  const JsonField classes = config.peek("architectures");
  const std::string architecture = classes && !classes.items().empty() ? classes.items().front().text() : "";
  if (!type && architecture.empty())
    type.refuse("is missing, and so is architectures; is this a Hugging Face config.json?");
  const JsonField& field = type ? type : classes;
  const std::string name = type ? type.text() : architecture;
  const Family* family = find_family(name);
  if (family == nullptr) {
    const JsonField top_k = config.peek("num_experts_per_tok");
    field.refuse(fmt::format("is {}{}, {} that is not supported; use one of {}", name,
                             type && !architecture.empty() ? " (" + architecture + ")" : "",
                             top_k && top_k.number() > 0 ? "a mixture-of-experts architecture" : "an architecture",
                             join(families(), ", ", [](const Family& known) { return known.model_types.front(); })));
  }
  const JsonField own_code = config.peek("auto_map.AutoModelForCausalLM");
  if (own_code && !architecture.ends_with(family->architecture))
    own_code.refuse(fmt::format("is {}, a model with code of its own, which is not supported", own_code.dump()));

  std::vector<ConfigReader::Setting> names = {{{type ? "model_type" : "architectures"}, canonical(field)}};
  for (const std::string& model_type : family->model_types) names.push_back({{"model_type"}, model_type});
  names.push_back({.keys = {"architectures"}, .value = family->architecture, .overridden_by = "model_type"});
  config.expect(names);
  return *family;
}

/// Other wrappers may change what their text model computes.
void require_known_wrapper(const JsonField& type, const Family& family) {
  if (type && std::ranges::count(family.wrappers, lower_case(type.text())) == 0)
    type.refuse(fmt::format("is {}, a multimodal architecture that is not supported", type.text()));
}

Expression read_activation(ConfigReader& config, const Family& family) {
  if (family.uses_gelu) {
    config.only("hidden_activation", "gelu_pytorch_tanh", "and only gelu_pytorch_tanh is supported");
    return Expression::gating(Expression::call("gelu_tanh"));
  }
  const JsonField activation = config.peek("hidden_act");
  if (activation && activation.text() != "silu" && activation.text() != "swish")
    activation.refuse(fmt::format("is {}, and only silu is supported", activation.text()));
  config.expect({{{"hidden_act"}, "silu", "silu", "silu"}, {{"hidden_act"}, "swish"}});
  return Expression::gating(Expression::call("silu"));
}

/// Keys that change the mathematics of any family in transformers.
void refuse_unsupported(ConfigReader& config, const Family& family) {
  config.only("is_causal", "true", "and only causal attention is supported");
  config.only("attention_chunk_size", "null", "and chunked attention is not supported");
  config.only("num_kv_shared_layers", "0", "and layers that share a KV cache are not supported");
  if (!family.reads_layer_configs)
    config.only("per_layer_config", "null", "and settings for single layers are not supported");
}

void read_generation(ConfigReader& config, ModelConfig& model) {
  model.stop_tokens =
      read_stop_tokens(config.read({"generation_config.eos_token_id", "eos_token_id"}, model.family->usual_stop_token));
  if (const JsonField penalty = config.read({"generation_config.repetition_penalty"}, "1"))
    model.repetition_penalty = static_cast<float>(penalty.positive());

  // What changes even greedy decoding in transformers, with the value that turns it off.
  const std::initializer_list<std::pair<std::string, std::string>> lacking = {
      {"bad_words_ids", "null"},
      {"begin_suppress_tokens", "null"},
      {"constraints", "null"},
      {"dola_layers", "null"},
      {"encoder_no_repeat_ngram_size", "0"},
      {"encoder_repetition_penalty", "1"},
      {"exponential_decay_length_penalty", "null"},
      {"force_words_ids", "null"},
      {"forced_bos_token_id", "null"},
      {"forced_eos_token_id", "null"},
      {"guidance_scale", "1"},
      {"min_length", "0"},
      {"min_new_tokens", "0"},
      {"no_repeat_ngram_size", "0"},
      {"num_beams", "1"},
      {"penalty_alpha", "0"},
      {"sequence_bias", "null"},
      {"stop_strings", "null"},
      {"suppress_tokens", "null"},
      {"token_healing", "false"},
      {"watermarking_config", "null"}};
  for (const auto& [key, off] : lacking) {
    const JsonField field = config.read({"generation_config." + key}, off);
    if (!field || canonical(field) == off) continue;
    model.generation_refusal = fmt::format("{}: {} is {}, which is not supported; remove it to generate without it",
                                           field.file(), key, field.dump());
  }
}

}  // namespace

const Family* find_family(const std::string& name) {
  const std::string lower = lower_case(name);
  auto found = std::ranges::find_if(families(), [&](const Family& family) {
    return lower == lower_case(family.architecture) || std::ranges::count(family.model_types, lower) > 0;
  });
  if (found == families().end())
    found =
        std::ranges::find_if(families(), [&](const Family& one) { return std::ranges::count(one.wrappers, lower); });
  return found == families().end() ? nullptr : &*found;
}

int64_t ModelConfig::window() const { return std::ranges::max(layer_specs, {}, &LayerSpec::window).window; }

ModelConfig read_model_config(const runtime::ConfigFiles& files) {
  ModelConfig model;
  ConfigReader config(files, model);
  model.family = &read_family(config);
  model.architecture = model.family->architecture;
  model.is_multimodal = files.is_multimodal();
  if (model.is_multimodal) require_known_wrapper(files.model["model_type"], *model.family);
  model.activation = read_activation(config, *model.family);
  refuse_unsupported(config, *model.family);
  model.quantization = runtime::read_quantization(files);
  model.quantizes_only_experts = canonical(config.peek("quantization_config.quant_method")) == "mxfp4";
  const int64_t usual_vocabulary = model.family->usual_vocabulary;
  model.vocabulary = usual_vocabulary > 0 ? config.integer("vocab_size", 1, kMaxVocabulary, usual_vocabulary)
                                          : config.size({"vocab_size"}, kMaxVocabulary);
  model.hidden = config.size({"hidden_size"}, kMaxWidth);
  if (model.family->has_dense_mlp) model.intermediate = config.size({"intermediate_size"}, kMaxWidth);
  model.layer_specs.resize(config.size({"num_hidden_layers"}, kMaxLayers));
  model.family->read(config, model);
  read_generation(config, model);
  return model;
}

std::vector<int> read_stop_tokens(const JsonField& field) {
  if (!field) return {};
  std::vector<int> tokens;
  for (const JsonField& id : field.is_list() ? field.items() : std::vector{field}) {
    tokens.push_back(static_cast<int>(id.integer(-1, kMaxVocabulary)));
  }
  return tokens;
}

}  // namespace megaloom
