#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "workloads/models/config_reader.h"

namespace megaloom {
namespace {

using runtime::canonical;

constexpr double kTurn = 2 * std::numbers::pi;
/// Positions are multiplied as float32, which counts exactly up to here.
constexpr double kLongestContext = 1 << 24;

constexpr const char* kPositionsKey = "max_position_embeddings";

/// The older object wins, as in transformers.
std::string scaling(const char* key) { return std::string("rope_scaling|rope_parameters.") + key; }

double number_or(const JsonField& field, double usual) {
  return field && field.number() != 0 ? field.positive() : usual;
}

double read_number(ConfigReader& config, const char* key, double usual) {
  return number_or(config.read({scaling(key)}, canonical(usual)), usual);
}

/// The context that the model had before it was scaled.
double read_trained(ConfigReader& config, double usual) {
  const char* const key = "original_max_position_embeddings";
  return number_or(config.read({key, scaling(key), kPositionsKey}, canonical(usual)), usual);
}

/// Every scaling slows each frequency by `factor` to some degree, from 0 to 1.
template <class Degree>
void slow_down(RopeConfig& rope, double factor, Degree degree_of) {
  for (std::size_t i = 0; i < rope.frequencies.size(); ++i) {
    const double degree = std::clamp<double>(degree_of(static_cast<double>(i), rope.frequencies[i]), 0, 1);
    rope.frequencies[i] = static_cast<float>(rope.frequencies[i] * (1 - degree + degree / factor));
  }
}

void scale_llama3(RopeConfig& rope, ConfigReader& config, double trained) {
  const double low = config.read({scaling("low_freq_factor")}).positive();
  const double high = config.read({scaling("high_freq_factor")}).positive();
  if (high < low) config.peek(scaling("high_freq_factor")).refuse("must not be below low_freq_factor");
  slow_down(rope, config.read({scaling("factor")}).positive(), [=](double /*index*/, double frequency) {
    return (high - trained * frequency / kTurn) / std::max(high - low, 1e-9);
  });
}

void scale_yarn(RopeConfig& rope, ConfigReader& config, double trained, double factor) {
  const auto dim = static_cast<double>(2 * rope.frequencies.size());
  const auto index_turning = [&](double turns) {
    return dim * std::log(trained / (turns * kTurn)) / (2 * std::log(rope.theta));
  };
  const JsonField truncate = config.read({scaling("truncate")}, "true");
  const bool whole = !truncate || truncate.boolean();
  const double fast = index_turning(read_number(config, "beta_fast", 32));
  const double slow = index_turning(read_number(config, "beta_slow", 1));
  const double first = std::max(whole ? std::floor(fast) : fast, 0.0);
  const double last = std::min(whole ? std::ceil(slow) : slow, dim - 1);
  slow_down(rope, factor, [=](double index, double /*frequency*/) {
    return (index - first) / (last == first ? 0.001 : last - first);
  });

  const auto magnitude = [factor](double weight) { return 1 + 0.1 * weight * std::log(std::max(factor, 1.0)); };
  const double weight = read_number(config, "mscale", 0);
  const double all_weight = read_number(config, "mscale_all_dim", 0);
  const double derived = weight > 0 && all_weight > 0 ? magnitude(weight) / magnitude(all_weight) : magnitude(1);
  rope.scale = static_cast<float>(read_number(config, "attention_factor", derived));
}

double read_theta(ConfigReader& config, double usual, std::vector<std::string>& assumed) {
  const JsonField field = config.read({scaling("rope_theta"), "rope_theta"}, canonical(usual));
  if (!field) assumed.push_back(fmt::format("rope_theta={}", usual));
  const double theta = field ? field.number() : usual;
  if (theta <= 1) field.refuse("must be greater than 1");
  const JsonField hidden = config.peek("rope_parameters.rope_theta");
  if (hidden && !config.peek(scaling("rope_theta")) && hidden.number() != theta) {
    hidden.refuse(fmt::format(
        "is {}, but beside rope_scaling transformers ignores it and takes {}; move the scaling into rope_parameters",
        hidden.number(), theta));
  }
  return theta;
}

}  // namespace

void read_rope(ConfigReader& config, ModelConfig& model, const RopeDefaults& usual) {
  auto context = static_cast<double>(config.peek_integer(kPositionsKey, 1, kMaxPositions, usual.positions));
  const auto usual_context = static_cast<double>(usual.positions);
  const std::string unset = canonical(usual_context);
  config.expect({{{kPositionsKey}, canonical(context), unset, unset, "", true}});  // a longer limit changes no value

  for (const std::string& key : {scaling("partial_rotary_factor"), std::string("partial_rotary_factor")})
    config.only(key, "1", "which is not supported; whole heads must rotate");
  for (const char* key : {"full_attention", "sliding_attention"})
    config.only(scaling(key), "null", "which is not supported; all layers must share one rotation");
  const JsonField type = config.read({scaling("rope_type"), scaling("type")}, "default");
  if (!type && config.peek(scaling("factor")))
    config.peek(scaling("rope_type")).refuse("is missing, so the factor's meaning is unknown");

  RopeConfig& rope = model.rope = {type ? type.text() : "default", read_theta(config, usual.theta, model.assumed)};
  for (int64_t i = 0; i < model.head_dim; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(model.head_dim);
    rope.frequencies.push_back(1 / std::pow(static_cast<float>(rope.theta), exponent));
  }

  if (rope.type == "linear") {
    const double factor = config.read({scaling("factor")}).positive();
    slow_down(rope, factor, [](double /*index*/, double /*frequency*/) { return 1; });
    context *= std::max(factor, 1.0);
  } else if (rope.type == "llama3") {
    scale_llama3(rope, config, read_trained(config, usual_context));
  } else if (rope.type == "yarn") {
    const double trained = read_trained(config, usual_context);
    const double factor = number_or(config.peek(scaling("factor")), context / trained);
    config.expect({{{scaling("factor")}, canonical(factor)},
                   {{kPositionsKey}, canonical(std::round(trained * factor)), unset, unset, scaling("factor")}});
    scale_yarn(rope, config, trained, factor);
    context = std::max(context, trained * factor);
  } else if (rope.type != "default") {
    type.refuse("is " + rope.type + ", which is not supported; use default, linear, llama3 or yarn");
  }
  rope.context = static_cast<int64_t>(std::min(context, kLongestContext));
}

}  // namespace megaloom
