// EAGLE-3 (arXiv 2503.01840): a decoder layer that drafts from a few of its model's hidden states and the next token.
// Its authors' layout has the layer's settings at the top of config.json. That of speculators nests them.

#include "workloads/models/eagle3.h"

#include <fmt/core.h>

#include "core/ops/formula.h"
#include "core/support/text.h"
#include "workloads/models/family.h"

namespace megaloom {
namespace {

View project_features(DecoderBuilder& decoder) {
  const auto& [model, hidden] = std::tie(decoder.model, decoder.model.hidden);
  View features = decoder.graph.input(kFeatures, {model.head.features * hidden});
  if (model.head.norm_before_fc) features = decoder.normalize("features_norm", "input_norm", features, features.width);
  std::vector<View> parts;
  for (int64_t first = 0; model.head.fc_norm && first < features.width; first += hidden) {
    const std::string number = std::to_string(parts.size());
    parts.push_back(
        decoder.normalize("features_norm_" + number, "fc_norm." + number, {features.tensor, first, hidden}, hidden));
  }
  if (!parts.empty()) features = decoder.graph.concatenate("normalized_features", parts);
  return decoder.project("fc", "fc", features, hidden, false);
}

/// Its attention sees the token beside the hidden state.
View first_layer(DecoderBuilder& decoder, const LayerSpec& layer, View token, View hidden) {
  token = decoder.normalize("token_norm", "input_layernorm", token, token.width);
  const View normalized = decoder.normalize("hidden_norm", "hidden_norm", hidden, hidden.width);
  const View attended = llama_attention(decoder, layer, decoder.graph.concatenate("both", {token, normalized}));
  hidden = decoder.add_back("attention", decoder.model.head.norm_before_residual ? normalized : hidden, attended);
  const View input = decoder.normalize("mlp_norm", "post_attention_layernorm", hidden, hidden.width);
  return decoder.add_back("mlp", hidden, llama_feed_forward(decoder, layer, input));
}

Graph build_head(const ModelConfig& model) {
  DecoderBuilder decoder(model);
  GraphBuilder& graph = decoder.graph;
  decoder.enter(-1);
  const View token = decoder.embed();
  // One of the two is zeros, so that one kernel takes the first draft and the later ones.
  const View carried = graph.input(kCarried, {model.hidden});
  View hidden = graph.add("fc_add", carried, project_features(decoder));
  for (int index = 0; const LayerSpec& layer : model.layer_specs) {
    decoder.enter(index);
    hidden = index++ == 0 ? first_layer(decoder, layer, token, hidden) : llama_layer(decoder, layer, hidden);
  }

  decoder.enter(-1);
  const View normalized = decoder.normalize("final_norm", "norm", hidden, model.hidden);
  decoder.draw(normalized, graph.matrix(kHeadWeight, model.head.vocabulary, model.hidden));
  graph.output(graph.concatenate(kHidden, {model.head.norm_output ? normalized : hidden}), kHidden, DType::kBf16);
  return std::move(graph).finish();
}

const Family& head_family() {
  static const Family kFamily = {
      .architecture = "Eagle3",
      .tensors = {.aliases = {{"model.", ""}, {"layers.0.", "midlayer."}},
                  .ignored = {"rotary_emb.inv_freq", "d2t", "t2d", "verifier_norm.weight", "verifier_lm_head.weight"},
                  .borrowed = {kEmbeddingWeight}},
      .build_graph = build_head};
  return kFamily;
}

std::vector<int> read_feature_layers(const JsonField& config, int layers) {
  constexpr const char* kKey = "eagle_aux_hidden_state_layer_ids";
  // Within eagle_config, the numbers are of the layers that give them.
  const bool names_inputs = static_cast<bool>(config[kKey]);
  const JsonField given = names_inputs || !config["eagle_config"] ? config[kKey] : config["eagle_config"][kKey];
  if (!given) return {std::min(2, layers), layers / 2, std::max(layers - 3, 0)};
  std::vector<int> inputs;
  const int shift = names_inputs ? 0 : 1;
  for (const JsonField& item : given.items())
    inputs.push_back(static_cast<int>(item.integer(0, layers - shift)) + shift);
  if (inputs.empty() || inputs.size() > Formula::kMostOperands)
    given.refuse(fmt::format("must name 1 to {} layers", Formula::kMostOperands));
  return inputs;
}

/// Settings of some trainers that change the mathematics.
void refuse_variants(const JsonField& config) {
  if (const JsonField type = config["speculators_model_type"]; type && type.text() != "eagle3")
    type.refuse(fmt::format("is {}, and only eagle3 is supported", type.text()));
  const JsonField settings = config["eagle_config"];
  for (const auto& [key, usual] :
       {std::pair("use_aux_hidden_state", true), std::pair("use_input_layernorm_in_first_layer", true),
        std::pair("use_last_layernorm", true), std::pair("use_mtp_layernorm", false)}) {
    if (settings && settings[key] && settings[key].boolean() != usual)
      settings[key].refuse(fmt::format("is {}, which is not supported", !usual));
  }
}

}  // namespace

bool is_eagle(const JsonField& config) {
  return config["draft_vocab_size"] || config["speculators_model_type"] ||
         (config["architectures"] && lower_case(config["architectures"].dump()).find("eagle") != std::string::npos);
}

Eagle3 read_eagle3(const JsonField& config, const ModelConfig& model) {
  refuse_variants(config);
  const JsonField layers = config["transformer_layer_config"] ? config["transformer_layer_config"] : config;
  Eagle3 eagle = {read_model_config({layers}), read_feature_layers(config, model.layers())};
  ModelConfig& head = eagle.head;
  if (head.architecture != llama().architecture && head.architecture != qwen3().architecture)
    layers["model_type"].refuse("is not supported in a head, whose layers must be those of llama or qwen3");
  for (const JsonField& size : {layers["hidden_size"], config["target_hidden_size"]}) {
    if (size && size.integer(1, kMaxWidth) != model.hidden)
      size.refuse(fmt::format("is {}, and the model's hidden size is {}; this head is for another model", size.dump(),
                              model.hidden));
  }

  const auto is_set = [&](const char* key) { return config[key] && config[key].boolean(); };
  const JsonField drafted = config["draft_vocab_size"];
  head.head = {drafted ? drafted.integer(1, head.vocabulary) : head.vocabulary,
               std::ssize(eagle.feature_layers),
               is_set("norm_before_residual"),
               is_set("norm_before_fc"),
               is_set("fc_norm"),
               is_set("norm_output")};
  head.family = &head_family();
  head.architecture = head.family->architecture;
  head.tied = false;
  head.expectations.clear();  // they are of one layout's keys, and a head with other settings only drafts worse
  return eagle;
}

std::string usual_eagle3_config(const ModelConfig& model) {
  const bool has_heads = model.latent.rank == 0;
  return fmt::format(R"({{"model_type": "llama", "num_hidden_layers": 1, "hidden_size": {}, "intermediate_size": {},
      "num_attention_heads": {}, "num_key_value_heads": {}, "head_dim": {}, "vocab_size": {}, "draft_vocab_size": {}}})",
                     model.hidden, model.intermediate > 0 ? model.intermediate : 4 * model.hidden, model.heads,
                     has_heads ? model.kv_heads : model.heads, model.head_dim, model.vocabulary,
                     std::min<int64_t>(model.vocabulary, 32000));
}

}  // namespace megaloom
