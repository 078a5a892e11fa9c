#include "workloads/models/rope.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/support/text.h"
#include "runtime/files/json.h"

namespace megaloom {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
/// Positions are multiplied as float32, which counts exactly up to here.
constexpr double kLongestContext = 1 << 24;

double number_or(const JsonField& field, double fallback) {
  return field && field.number() != 0 ? field.positive() : fallback;
}

/// Every scaling slows each frequency by `factor` to some degree, from 0 to 1.
template <class Degree>
void slow_down(RopeConfig& rope, double factor, Degree degree_of) {
  for (std::size_t i = 0; i < rope.frequencies.size(); ++i) {
    const double degree = std::clamp<double>(degree_of(static_cast<double>(i), rope.frequencies[i]), 0, 1);
    rope.frequencies[i] = static_cast<float>(rope.frequencies[i] * (1 - degree + degree / factor));
  }
}

void scale_llama3(RopeConfig& rope, const JsonField& scaling, double trained) {
  const double low = scaling["low_freq_factor"].positive();
  const double high = scaling["high_freq_factor"].positive();
  if (high < low) scaling["high_freq_factor"].refuse("must not be below low_freq_factor");
  slow_down(rope, scaling["factor"].positive(), [=](double /*index*/, double frequency) {
    return (high - trained * frequency / kTurn) / std::max(high - low, 1e-9);
  });
}

void scale_yarn(RopeConfig& rope, const JsonField& scaling, double trained, double factor) {
  const auto dim = static_cast<double>(2 * rope.frequencies.size());
  const auto index_turning = [&](double turns) {
    return dim * std::log(trained / (turns * kTurn)) / (2 * std::log(rope.theta));
  };
  const bool whole = !scaling["truncate"] || scaling["truncate"].boolean();
  const double fast = index_turning(number_or(scaling["beta_fast"], 32));
  const double slow = index_turning(number_or(scaling["beta_slow"], 1));
  const double first = std::max(whole ? std::floor(fast) : fast, 0.0);
  const double last = std::min(whole ? std::ceil(slow) : slow, dim - 1);
  slow_down(rope, factor, [=](double index, double /*frequency*/) {
    return (index - first) / (last == first ? 0.001 : last - first);
  });

  const auto magnitude = [factor](double weight) { return 1 + 0.1 * weight * std::log(std::max(factor, 1.0)); };
  const double weight = number_or(scaling["mscale"], 0);
  const double all_weight = number_or(scaling["mscale_all_dim"], 0);
  const double derived = weight > 0 && all_weight > 0 ? magnitude(weight) / magnitude(all_weight) : magnitude(1);
  rope.scale = static_cast<float>(number_or(scaling["attention_factor"], derived));
}

double read_theta(const JsonField& root, const JsonField& scaling, double usual, std::vector<std::string>& assumed) {
  for (const JsonField& field : {scaling["rope_theta"], root["rope_parameters"]["rope_theta"], root["rope_theta"]}) {
    if (!field) continue;
    if (field.number() <= 1) field.refuse("must be greater than 1");
    return field.number();
  }
  assumed.push_back(fmt::format("rope_theta={}", usual));
  return usual;
}

}  // namespace

RopeConfig read_rope(const JsonField& root, int64_t head_dim, int64_t max_positions, double usual_theta,
                     std::vector<std::string>& assumed) {
  const bool old_keys = root["rope_scaling"] && !root["rope_scaling"].keys().empty();
  const JsonField scaling = root[old_keys ? "rope_scaling" : "rope_parameters"];
  for (const JsonField& field : {scaling["partial_rotary_factor"], root["partial_rotary_factor"]}) {
    if (field && field.number() != 1) field.refuse("is not supported; whole heads must rotate");
  }
  for (const JsonField& field : {scaling["full_attention"], scaling["sliding_attention"]}) {
    if (field) field.refuse("is not supported; all layers must share one rotation");
  }
  const JsonField type = scaling[scaling["rope_type"] ? "rope_type" : "type"];
  if (!type && scaling["factor"]) scaling["rope_type"].refuse("is missing, so the factor's meaning is unknown");

  RopeConfig rope = {type ? type.text() : "default", read_theta(root, scaling, usual_theta, assumed)};
  for (int64_t i = 0; i < head_dim; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(head_dim);
    rope.frequencies.push_back(1 / std::pow(static_cast<float>(rope.theta), exponent));
  }

  auto context = static_cast<double>(max_positions);
  const char* const trained_key = "original_max_position_embeddings";
  const double trained = number_or(root[trained_key], number_or(scaling[trained_key], context));
  if (rope.type == "linear") {
    slow_down(rope, scaling["factor"].positive(), [](double /*index*/, double /*frequency*/) { return 1; });
    context *= std::max(scaling["factor"].positive(), 1.0);
  } else if (rope.type == "llama3") {
    scale_llama3(rope, scaling, trained);
  } else if (rope.type == "yarn") {
    const double factor = number_or(scaling["factor"], context / trained);
    scale_yarn(rope, scaling, trained, factor);
    context = std::max(context, trained * factor);
  } else if (rope.type != "default") {
    type.refuse("is " + rope.type + ", which is not supported; use default, linear, llama3 or yarn");
  }
  rope.context = static_cast<int64_t>(std::min(context, kLongestContext));
  return rope;
}

}  // namespace megaloom
