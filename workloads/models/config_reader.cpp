#include "workloads/models/config_reader.h"

#include <fmt/core.h>

#include <utility>

#include "core/ops/attention.h"
#include "core/ops/route.h"
#include "core/support/text.h"

namespace megaloom {
namespace {

using runtime::canonical;
using std::to_string;

void place_windows(ConfigReader& config, ModelConfig& model, const WindowDefaults& usual) {
  if (usual.has_switch) {
    const JsonField is_on = config.peek("use_sliding_window");
    if (!is_on) model.assumed.emplace_back("use_sliding_window=false");
    if (!is_on || !is_on.boolean()) return;
  }
  if (const JsonField size = config.peek("sliding_window"); !size && (!size.is_absent() || usual.size == 0)) return;
  const int64_t window = config.peek_integer("sliding_window", 1, kMaxPositions, usual.size);

  if (const JsonField types = config.peek("layer_types"); types && usual.has_layer_types) {
    const std::vector<JsonField> items = types.items();
    if (std::ssize(items) != model.layers()) types.refuse("must have one entry per layer");
    for (int layer = 0; layer < model.layers(); ++layer)
      model.layer_specs[layer].window = items[layer].text() == "sliding_attention" ? window : 0;
    return;
  }
  if (usual.period > 0) {
    for (int layer = 0; layer < model.layers(); ++layer)
      model.layer_specs[layer].window = (layer + 1) % usual.period == 0 ? 0 : window;
    return;
  }
  const int64_t full =
      usual.full_layers == 0 ? 0 : config.peek_integer("max_window_layers", 0, kMaxPositions, usual.full_layers);
  for (int64_t layer = full; layer < model.layers(); ++layer) model.layer_specs[layer].window = window;
}

void expect_windows(ConfigReader& config, const ModelConfig& model, const WindowDefaults& usual) {
  const std::vector<LayerSpec>& layers = model.layer_specs;
  const int64_t window = model.window();
  std::vector<ConfigReader::Setting> ways;
  if (usual.has_switch) ways.push_back({{"use_sliding_window"}, window > 0 ? "true" : "false", "false", "false"});
  const auto size_text = [](int64_t size) { return size > 0 ? to_string(size) : "null"; };
  ways.push_back({{"sliding_window"}, size_text(window), size_text(usual.size)});
  // Any one key can turn the window off, and it takes all of them to turn it on.
  if (window > 0) {
    for (const ConfigReader::Setting& setting : std::exchange(ways, {})) config.expect({setting});
  }
  if (usual.has_layer_types) {
    const auto type = [](const LayerSpec& layer) { return layer.window > 0 ? "sliding_attention" : "full_attention"; };
    std::vector implied(layers.size(), LayerSpec{.window = 1});
    for (int64_t layer = usual.period; layer > 0 && layer <= model.layers(); layer += usual.period)
      implied[layer - 1].window = 0;
    const std::string unlisted = usual.full_layers > 0 ? "null" : join(implied, ", ", type);
    ways.push_back({{"layer_types"}, join(layers, ", ", type), unlisted, unlisted});
  }
  if (usual.full_layers > 0 && std::ranges::is_sorted(layers, {}, &LayerSpec::window)) {
    const std::string full = to_string(std::ranges::count(layers, 0, &LayerSpec::window));
    const std::string unset = to_string(usual.full_layers);
    ways.push_back({{"max_window_layers"}, full, unset, unset, "layer_types", window == 0});
  }
  if (!ways.empty()) config.expect(ways);
}

}  // namespace

JsonField ConfigReader::read(const Keys& keys, const std::string& usual) {
  JsonField field = files_.find(keys);
  expect({{keys, field ? canonical(field) : usual, usual, usual}});
  return field;
}

int64_t ConfigReader::size(const Keys& keys, int64_t most) {
  const int64_t value = files_.find(keys).integer(1, most);
  read(keys, to_string(value));
  return value;
}

void ConfigReader::only(const std::string& key, const std::string& usual, const std::string& complaint) {
  const JsonField field = read({key}, usual);
  if (field && canonical(field) != usual) field.refuse(fmt::format("is {}, {}", field.dump(), complaint));
}

int64_t ConfigReader::peek_integer(const std::string& key, int64_t least, int64_t most, int64_t usual) {
  if (const JsonField field = peek(key)) return field.integer(least, most);
  model_.assumed.push_back(fmt::format("{}={}", key, usual));
  return usual;
}

int64_t ConfigReader::integer(const std::string& key, int64_t least, int64_t most, int64_t usual) {
  const int64_t value = peek_integer(key, least, most, usual);
  read({key}, to_string(usual));
  return value;
}

int64_t ConfigReader::multiple(const std::string& key, int64_t unit, int64_t most, int64_t usual) {
  const int64_t value = integer(key, 1, kMaxWidth, usual);
  if (value % unit != 0 || value > most)
    peek(key).refuse(fmt::format("is {}; it must be a multiple of {}, up to {}", value, unit, most));
  return value;
}

float ConfigReader::positive(const std::string& key, double usual) {
  if (const JsonField field = read({key}, canonical(usual))) return static_cast<float>(field.positive());
  model_.assumed.push_back(fmt::format("{}={}", key, usual));
  return static_cast<float>(usual);
}

bool ConfigReader::flag(const std::string& key, bool usual) {
  if (const JsonField field = read({key}, usual ? "true" : "false")) return field.boolean();
  model_.assumed.push_back(fmt::format("{}={}", key, usual));
  return usual;
}

void require_heads(int64_t heads, int64_t kv_heads, const JsonField& kv_key, int64_t head_dim,
                   const JsonField& size_key) {
  if (heads % kv_heads != 0 || heads / kv_heads > Attention::kMaxGroup) {
    kv_key.refuse(fmt::format("is {}; it must divide the {} query heads into equal groups of at most {}", kv_heads,
                              heads, Attention::kMaxGroup));
  }
  if (!Attention::takes_heads_of(head_dim)) {
    size_key.refuse(fmt::format("is {}; it must be a multiple of 8 up to {}, or {}", head_dim, Attention::kMaxHeadDim,
                                Attention::kWideHeadDim));
  }
}

void read_heads(ConfigReader& config, ModelConfig& model, const HeadDefaults& usual) {
  model.heads = usual.may_omit_heads ? config.peek_integer("num_attention_heads", 1, kMaxHeads, usual.heads)
                                     : config.peek("num_attention_heads").integer(1, kMaxHeads);
  config.read({"num_attention_heads"}, to_string(usual.heads));

  const std::string key = "num_key_value_heads";
  const JsonField kv_heads = config.peek(key);
  const int64_t if_absent = usual.kv_heads != 0 ? usual.kv_heads : model.heads;
  model.kv_heads = config.peek_integer(key, 1, kMaxHeads, kv_heads.is_absent() ? if_absent : model.heads);
  config.expect({{{key}, to_string(model.kv_heads), to_string(if_absent), to_string(model.heads)}});

  model.head_dim =
      config.integer("head_dim", 1, kMaxWidth, usual.head_dim != 0 ? usual.head_dim : model.hidden / model.heads);
  require_heads(model.heads, model.kv_heads, kv_heads, model.head_dim, config.peek("head_dim"));
}

void read_windows(ConfigReader& config, ModelConfig& model, const WindowDefaults& usual) {
  if (const JsonField types = config.peek("layer_types")) {
    for (const JsonField& type : types.items()) {
      if (type.text() != "sliding_attention" && type.text() != "full_attention")
        type.refuse("is " + type.text() + "; it must be full_attention or sliding_attention");
    }
  }
  place_windows(config, model, usual);
  expect_windows(config, model, usual);
}

void read_experts(ConfigReader& config, ModelConfig& model, const ExpertDefaults& usual) {
  MixtureConfig& mixture = model.mixture;
  mixture.experts = config.size(usual.count_keys, Route::kMaxExperts);
  mixture.top_k = config.integer(usual.top_k_key, 1, Route::kMaxTopK, usual.top_k);
  if (mixture.top_k > mixture.experts) {
    config.peek(usual.top_k_key)
        .refuse(fmt::format("is {}, and there are only {} experts", mixture.top_k, mixture.experts));
  }
}

}  // namespace megaloom
