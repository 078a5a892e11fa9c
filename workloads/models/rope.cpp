#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/ir/tensor.h"
#include "workloads/models/config_reader.h"

namespace megaloom {
namespace {

using runtime::canonical;

constexpr double kTurn = 2 * std::numbers::pi;
/// Positions are multiplied as float32, which counts exactly up to here.
constexpr double kLongestContext = 1 << 24;

constexpr const char* kPositionsKey = "max_position_embeddings";
constexpr const char* kTrainedKey = "original_max_position_embeddings";
constexpr const char* kShareKey = "partial_rotary_factor";

double number_or(const JsonField& field, double usual) {
  return field && field.number() != 0 ? field.positive() : usual;
}

/// The objects that hold one rotation's parameters. The first that has a key counts.
class Parameters {
 public:
  Parameters(ConfigReader& reader, std::vector<std::string> objects) : config(reader), objects_(std::move(objects)) {}

  [[nodiscard]] ConfigReader::Keys keys(const char* name, const ConfigReader::Keys& fallbacks = {}) const {
    ConfigReader::Keys all;
    for (const std::string& object : objects_) all.push_back(object + "." + name);
    all.insert(all.end(), fallbacks.begin(), fallbacks.end());
    return all;
  }
  [[nodiscard]] JsonField peek(const char* name) const { return config.peek_first(keys(name)); }
  JsonField read(const char* name, const std::string& usual = "null") { return config.read(keys(name), usual); }
  double number(const char* name, double usual) { return number_or(read(name, canonical(usual)), usual); }

  /// The context that the model had before it was scaled.
  double trained(double usual) {
    ConfigReader::Keys all = keys(kTrainedKey, {kPositionsKey});
    all.insert(all.begin(), kTrainedKey);
    return number_or(config.read(all, canonical(usual)), usual);
  }

  ConfigReader& config;

 private:
  std::vector<std::string> objects_;
};

/// Every scaling slows each frequency by `factor` to some degree, from 0 to 1.
template <class Degree>
void slow_down(RopeConfig& rope, double factor, Degree degree_of) {
  for (std::size_t i = 0; i < rope.frequencies.size(); ++i) {
    const double degree = std::clamp<double>(degree_of(static_cast<double>(i), rope.frequencies[i]), 0, 1);
    rope.frequencies[i] = static_cast<float>(rope.frequencies[i] * (1 - degree + degree / factor));
  }
}

void scale_llama3(RopeConfig& rope, Parameters& given, double trained) {
  const double low = given.read("low_freq_factor").positive();
  const double high = given.read("high_freq_factor").positive();
  if (high < low) given.peek("high_freq_factor").refuse("must not be below low_freq_factor");
  slow_down(rope, given.read("factor").positive(), [=](double /*index*/, double frequency) {
    return (high - trained * frequency / kTurn) / std::max(high - low, 1e-9);
  });
}

void scale_yarn(RopeConfig& rope, Parameters& given, double trained, double factor) {
  const auto dim = static_cast<double>(2 * rope.frequencies.size());
  const auto index_turning = [&](double turns) {
    return dim * std::log(trained / (turns * kTurn)) / (2 * std::log(rope.theta));
  };
  const JsonField truncate = given.read("truncate", "true");
  const bool whole = !truncate || truncate.boolean();
  const double fast = index_turning(given.number("beta_fast", 32));
  const double slow = index_turning(given.number("beta_slow", 1));
  const double first = std::max(whole ? std::floor(fast) : fast, 0.0);
  const double last = std::min(whole ? std::ceil(slow) : slow, dim - 1);
  slow_down(rope, factor, [=](double index, double /*frequency*/) {
    return (index - first) / (last == first ? 0.001 : last - first);
  });

  const auto magnitude = [factor](double weight) { return 1 + 0.1 * weight * std::log(std::max(factor, 1.0)); };
  const double weight = given.number("mscale", 0);
  const double all_weight = given.number("mscale_all_dim", 0);
  const double derived = weight > 0 && all_weight > 0 ? magnitude(weight) / magnitude(all_weight) : magnitude(1);
  rope.scale = static_cast<float>(given.number("attention_factor", derived));
}

/// It has one list of factors for the context that the model was trained for, and one for any longer.
void scale_longrope(RopeConfig& rope, Parameters& given, double trained, double context) {
  const auto divided_by = [&](const char* name) {
    const JsonField list = given.read(name);
    const std::vector<JsonField> factors = list.items();
    std::vector<float> frequencies = rope.frequencies;
    if (factors.size() != frequencies.size()) list.refuse(fmt::format("must list {} numbers", frequencies.size()));
    for (std::size_t i = 0; i < factors.size(); ++i) frequencies[i] /= static_cast<float>(factors[i].positive());
    return frequencies;
  };
  rope.long_frequencies = divided_by("long_factor");
  rope.frequencies = divided_by("short_factor");
  rope.long_context = static_cast<int64_t>(std::min(context, kLongestContext));
  const double factor = given.number("factor", context / trained);
  given.config.read({kPositionsKey});  // on which that may depend
  const double derived = factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(trained));
  rope.scale = static_cast<float>(given.number("attention_factor", derived));
}

double read_theta(Parameters& given, const RopeDefaults& usual, std::vector<std::string>& assumed) {
  const JsonField field = given.config.read(given.keys("rope_theta", {usual.theta_key}), canonical(usual.theta));
  if (!field) assumed.push_back(fmt::format("{}={}", usual.theta_key, usual.theta));
  const double theta = field ? field.number() : usual.theta;
  if (theta <= 1) field.refuse("must be greater than 1");
  const JsonField hidden = given.config.peek("rope_parameters.rope_theta");
  if (hidden && !given.peek("rope_theta") && hidden.number() != theta) {
    hidden.refuse(fmt::format(
        "is {}, but beside rope_scaling transformers ignores it and takes {}; move the scaling into rope_parameters",
        hidden.number(), theta));
  }
  return theta;
}

/// Proportional RoPE pairs a whole head's values, and gives the pairs past its share no frequency.
void set_frequencies(RopeConfig& rope, Parameters& given, int64_t head_dim, double usual_share) {
  const bool is_proportional = rope.type == "proportional";
  const ConfigReader::Keys keys = given.keys(kShareKey, {kShareKey});
  if (usual_share == 0 && !is_proportional) {
    for (const std::string& key : keys) given.config.only(key, "1", "which this family does not support");
  }
  if (usual_share == 0) usual_share = 1;
  const JsonField share = given.config.read(keys, canonical(usual_share));
  const double part = std::min(number_or(share, usual_share), 2.0);
  const auto rotated = static_cast<int64_t>(static_cast<double>(head_dim) * part);
  if (rotated == 0 || rotated > head_dim || (!is_proportional && rotated % kRowAlignment != 0))
    share.refuse(fmt::format("rotates {} of a head's {} values, which must be a multiple of 8", rotated, head_dim));
  const int64_t paired = is_proportional ? head_dim : rotated;
  for (int64_t i = 0; i < paired; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(paired);
    rope.frequencies.push_back(i + 1 < rotated ? 1 / std::pow(static_cast<float>(rope.theta), exponent) : 0);
  }
}

RopeConfig read_rotation(Parameters given, ModelConfig& model, const RopeDefaults& usual, double context) {
  const JsonField type = given.config.read(given.keys("rope_type", given.keys("type")), "default");
  if (!type && given.peek("factor")) given.peek("rope_type").refuse("is missing, so the factor's meaning is unknown");
  if (!type && usual.needs_type) given.peek("rope_type").refuse("is missing, and this family needs it");

  RopeConfig rope = {type ? type.text() : "default", read_theta(given, usual, model.assumed)};
  if (usual.is_longrope && (rope.type == "su" || rope.type == "yarn")) rope.type = "longrope";
  set_frequencies(rope, given, usual.head_dim != 0 ? usual.head_dim : model.head_dim, usual.share);

  const auto usual_context = static_cast<double>(usual.positions);
  const auto wholly = [](double /*index*/, double /*frequency*/) { return 1; };
  if (rope.type == "linear") {
    const double factor = given.read("factor").positive();
    slow_down(rope, factor, wholly);
    context *= std::max(factor, 1.0);
  } else if (rope.type == "proportional") {
    slow_down(rope, given.number("factor", 1), wholly);
  } else if (rope.type == "llama3") {
    scale_llama3(rope, given, given.trained(usual_context));
  } else if (rope.type == "yarn") {
    const double trained = given.trained(usual_context);
    const double factor = number_or(given.peek("factor"), context / trained);
    const std::string unset = canonical(usual_context);
    given.config.expect(
        {{given.keys("factor"), canonical(factor)},
         {{kPositionsKey}, canonical(std::round(trained * factor)), unset, unset, given.keys("factor").front()}});
    scale_yarn(rope, given, trained, factor);
    context = std::max(context, trained * factor);
  } else if (rope.type == "longrope" && usual.is_longrope) {
    const auto trained = static_cast<double>(given.config.integer(kTrainedKey, 2, kMaxPositions, usual.positions));
    scale_longrope(rope, given, trained, context);
    context = std::min(context, trained);
  } else if (rope.type != "default") {
    type.refuse("is " + rope.type + ", which is not supported; use default, linear, llama3, yarn or proportional");
  }
  rope.context = static_cast<int64_t>(std::min(context, kLongestContext));
  return rope;
}

double read_context(ConfigReader& config, int64_t usual) {
  const auto context = static_cast<double>(config.peek_integer(kPositionsKey, 1, kMaxPositions, usual));
  const std::string unset = std::to_string(usual);
  config.expect({{{kPositionsKey}, canonical(context), unset, unset, "", true}});  // a longer limit changes no value
  return context;
}

}  // namespace

void read_rope(ConfigReader& config, ModelConfig& model, const RopeDefaults& usual) {
  const std::string object = "rope_scaling|rope_parameters";  // the older one wins, as in transformers
  for (const char* key : {".full_attention", ".sliding_attention"})
    config.only(object + key, "null", "which is not supported; all layers must share one rotation");
  model.rope = read_rotation({config, {object}}, model, usual, read_context(config, usual.positions));
}

void read_ropes(ConfigReader& config, ModelConfig& model, const RopeDefaults& full, const RopeDefaults& local) {
  for (const std::string key : {"rope_type", "type", "rope_theta"})
    config.only("rope_parameters." + key, "null", "and must lie within full_attention or sliding_attention");
  const double context = read_context(config, full.positions);
  model.rope = read_rotation({config, {"rope_scaling", "rope_parameters.full_attention"}}, model, full, context);
  model.local_rope = read_rotation({config, {"rope_parameters.sliding_attention"}}, model, local, context);
  for (LayerSpec& layer : model.layer_specs) {
    if (layer.window > 0) layer.rope = LayerSpec::Rope::kLocal;
  }
}

}  // namespace megaloom
