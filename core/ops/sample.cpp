#include "core/ops/sample.h"

#include "core/reference/evaluation.h"
#include "core/support/error.h"

namespace megaloom {

std::string Sample::attributes() const {
  if (stage == Stage::kBlocks) return fmt::format("block={}", block);
  return stage == Stage::kFinal ? "final" : "";
}

void Sample::evaluate(Evaluation& values) const {
  const Matrix all = values.get(scores);
  std::vector<int> drawn;
  for (const Row& row : values.rows()) {
    const float* first = &all(std::ssize(drawn), 0);
    drawn.push_back(draw_token({first, first + all.cols()}, row.sampling, row.position));
  }
  values.set_integers(output, std::move(drawn));
}

TaskGrid Sample::tile(const TileContext& /*context*/) const {
  if (stage == Stage::kWhole) throw Bug("a draw must be split before it is tiled");
  constexpr int64_t kHistogramBytes = int64_t{4} * (1024 + 32);
  const int64_t blocks = ceil_div(scores.width, block);
  TaskGrid grid = {.accesses = {{AccessMode::kRead, settings.tensor, {Span::along(0), Span::all()}}},
                   .tile = {kName,
                            {{"kFinal", stage == Stage::kFinal}, {"kWidth", scores.width}},
                            kConsumerWarps * 8 + kHistogramBytes},
                   .operands = {output, scores, settings, candidates}};
  if (stage == Stage::kFinal) {
    grid.shape = {Extent(kTokens)};
    grid.accesses.push_back({AccessMode::kRead, candidates.tensor, {Span::along(0), Span::all(), Span::all()}});
    grid.accesses.push_back({AccessMode::kRead, scores.tensor, {Span::along(0), Span::of(scores)}});
    grid.accesses.push_back({AccessMode::kWrite, output.tensor, {Span::along(0)}});
    grid.arguments = {blocks};
  } else {
    grid.shape = {Extent(kTokens), blocks};
    grid.accesses.push_back(block_access(AccessMode::kRead, scores, block));
    grid.accesses.push_back({AccessMode::kWrite, output.tensor, {Span::along(0), Span::along(1), Span::all()}});
    grid.arguments = {block};
  }
  return grid;
}

}  // namespace megaloom
