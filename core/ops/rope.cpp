#include "core/ops/rope.h"

#include <fmt/core.h>

#include "core/reference/evaluation.h"

namespace megaloom {

std::string Rope::attributes() const { return fmt::format("scale={}", rotation.scale); }

void Rope::evaluate(Evaluation& values) const {
  Matrix result = values.get(input);
  const Matrix frequencies = values.get(rotation.frequencies);
  const int64_t half = frequencies.size();
  for (int token = 0; token < values.tokens(); ++token) {
    for (int64_t i = 0; i < half; ++i) {
      const float angle = frequencies(0, i) * static_cast<float>(values.integers(positions)[token]);
      const float cosine = std::cos(angle) * rotation.scale;
      const float sine = std::sin(angle) * rotation.scale;
      for (int64_t column = i; column < input.width; column += head_dim) {
        const float low = result(token, column);
        const float high = result(token, column + half);
        result(token, column) = low * cosine - high * sine;
        result(token, column + half) = high * cosine + low * sine;
      }
    }
  }
  values.set(output, std::move(result));
}

TaskGrid Rope::tile(const TileContext& /*context*/) const {
  return {.shape = {Extent(kTokens), input.width / head_dim},
          .accesses = {block_access(AccessMode::kRead, input, head_dim),
                       {AccessMode::kRead, positions.tensor, {Span::along(0)}},
                       {AccessMode::kRead, rotation.frequencies.tensor, {Span::all()}},
                       block_access(AccessMode::kWrite, output, head_dim)},
          .tile = {kName,
                   {{"kHeadDim", head_dim}, {"kRotated", 2 * rotation.frequencies.width}, {"kScale", rotation.scale}}},
          .operands = {output, input, positions, rotation.frequencies}};
}

}  // namespace megaloom
