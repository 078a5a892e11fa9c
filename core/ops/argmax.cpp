#include "core/ops/argmax.h"

#include "core/reference/evaluation.h"
#include "core/support/error.h"

namespace megaloom {

std::string Argmax::attributes() const {
  if (stage == Stage::kBlocks) return fmt::format("block={}", block);
  return stage == Stage::kFinal ? "final" : "";
}

void Argmax::evaluate(Evaluation& values) const {
  const Matrix scores = values.get(input);
  std::vector<int> best;
  best.reserve(scores.rows());
  for (const auto& row : scores.rowwise()) {
    const float* first = row.data();
    best.push_back(static_cast<int>(std::max_element(first, first + row.size()) - first));
  }
  values.set_integers(output, std::move(best));
}

TaskGrid Argmax::tile(const TileContext& context) const {
  if (stage == Stage::kWhole) throw Bug("an argmax must be split before it is tiled");
  const bool final = stage == Stage::kFinal;
  const Tile tile = {kName, {{"kFinal", final}, {"kWidth", input.width}}, kConsumerWarps * 8};
  if (final) {
    return {.shape = {Extent(kTokens)},
            .accesses = {{AccessMode::kRead, input.tensor, {Span::along(0), Span::all(), Span::all()}},
                         {AccessMode::kWrite, output.tensor, {Span::along(0)}}},
            .tile = tile,
            .operands = {output, input},
            .argument = context.tensors[input.tensor].shape[1].size};
  }
  return {.shape = {Extent(kTokens), ceil_div(input.width, block)},
          .accesses = {block_access(AccessMode::kRead, input, block),
                       {AccessMode::kWrite, output.tensor, {Span::along(0), Span::along(1), Span::all()}}},
          .tile = tile,
          .operands = {output, input},
          .argument = block};
}

}  // namespace megaloom
