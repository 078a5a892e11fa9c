#include "core/ops/sample.h"

#include "core/reference/evaluation.h"
#include "core/support/error.h"

namespace megaloom {

int64_t Sample::digest_words(int64_t block) { return round_up(4 * ceil_div(block, 128), kRowAlignment); }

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

TaskGrid Sample::tile(const TileContext& context) const {
  if (stage == Stage::kWhole) throw Bug("a draw must be split before it is tiled");
  if (context.tensors[scores.tensor].kind != TensorKind::kOutput) throw Bug("a filter cannot poll its scores");
  constexpr int64_t kThreads = 32 * kConsumerWarps;
  const int64_t blocks = ceil_div(scores.width, block);
  const int64_t thread_digests = ceil_div(blocks * digest_words(block) / 4, kThreads);
  // A histogram, a list of stretches, and a few words for each warp.
  const int64_t scratch_bytes = 4 * kThreads * (1 + thread_digests) + 256;
  TaskGrid grid = {
      .accesses = {{AccessMode::kRead, settings.tensor, {Span::along(0), Span::all()}}},
      .tile = {kName,
               {{"kFinal", stage == Stage::kFinal}, {"kWidth", scores.width}, {"kThreadDigests", thread_digests}},
               scratch_bytes},
      .operands = {output, scores, settings, candidates, digests}};
  if (stage == Stage::kFinal) {
    grid.shape = {Extent(kTokens)};
    for (const View& read : {candidates, digests})
      grid.accesses.push_back({AccessMode::kRead, read.tensor, {Span::along(0), Span::all(), Span::all()}});
    grid.accesses.push_back({AccessMode::kRead, scores.tensor, {Span::along(0), Span::of(scores)}});
    grid.accesses.push_back({AccessMode::kWrite, output.tensor, {Span::along(0)}});
    grid.arguments = {blocks, block};
  } else {
    grid.shape = {Extent(kTokens), blocks};
    grid.accesses.push_back(block_access(AccessMode::kRead, scores, block));
    for (const View& written : outputs())
      grid.accesses.push_back({AccessMode::kWrite, written.tensor, {Span::along(0), Span::along(1), Span::all()}});
    grid.arguments = {block};
  }
  return grid;
}

}  // namespace megaloom
