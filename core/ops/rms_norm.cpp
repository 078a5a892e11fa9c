#include "core/ops/rms_norm.h"

#include <fmt/core.h>

#include "core/reference/evaluation.h"

namespace megaloom {

std::string RmsNorm::attributes() const {
  return fmt::format("epsilon={}{}", norm.epsilon, norm.adds_one ? " adds_one" : "");
}

void RmsNorm::evaluate(Evaluation& values) const {
  Matrix result = values.get(input);
  const Matrix gain = values.get(norm.gain).array() + (norm.adds_one ? 1.0F : 0.0F);
  Eigen::Map<Matrix> groups(result.data(), result.size() / gain.size(), gain.size());
  for (auto group : groups.rowwise()) {
    group = group.cwiseProduct(gain) / std::sqrt(group.array().square().mean() + norm.epsilon);
  }
  values.set(output, std::move(result));
}

TaskGrid RmsNorm::tile(const TileContext& /*context*/) const {
  const int64_t group = norm.gain.width;
  return {
      .shape = {Extent(kTokens), input.width / group},
      .accesses = {block_access(AccessMode::kRead, input, group),
                   {AccessMode::kRead, norm.gain.tensor, {Span::all()}},
                   block_access(AccessMode::kWrite, output, group)},
      .tile = {kName, {{"kWidth", group}, {"kEpsilon", norm.epsilon}, {"kAddsOne", norm.adds_one}}, kConsumerWarps * 4},
      .operands = {output, input, norm.gain}};
}

}  // namespace megaloom
