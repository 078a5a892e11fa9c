#include "core/ops/collective.h"

#include <fmt/core.h>

namespace megaloom {

std::string Collective::attributes() const {
  return fmt::format(
      "{} of {}", std::array{"all_reduce", "reduce_scatter", "all_gather"}.at(static_cast<std::size_t>(kind)), ranks);
}

std::string Send::attributes() const {
  return fmt::format("{} {} ranks", scatters ? "a share to each of" : "to", ranks);
}

TaskGrid Send::tile(const TileContext& context) const {
  constexpr int64_t kTaskBytes = int64_t{256} * 1024;  // enough to make its signal cheap
  const Tensor& landing = context.tensors[output.tensor];
  const int64_t width = scatters ? input.width / ranks : input.width;
  const int64_t bytes = round_up(width, kRowAlignment) * size_of(landing.type);
  const int64_t senders = context.transfer_workers > 0 ? context.transfer_workers : context.target.workers;
  const int64_t most =
      std::clamp<int64_t>(std::min(kTaskBytes / bytes, int64_t{context.target.batch} * ranks / senders), 1, 256);
  const int64_t tokens =
      context.knobs.number(context.role + ".tokens",
                           {1, 256, context.target.batch > kMmaTokens ? std::vector{8, 32, 128} : std::vector<int>()},
                           static_cast<int>(std::bit_floor(static_cast<unsigned>(most))), "tokens of a task");
  const Span rows = Span::along(1, tokens);
  const Region written = landing.shape.size() > 2 ? Region{rows, Span::along(0), Span::all()}
                                                  : Region{rows, Span::along(0, width, output)};
  TaskGrid grid = {
      .shape = {ranks, Extent(kTokens, tokens)},
      .accesses = {{AccessMode::kRead, input.tensor, {rows, scatters ? Span::along(0, width, input) : Span::of(input)}},
                   {AccessMode::kWrite, output.tensor, written}},
      .tile = {kName, {{"kVectors", bytes / 16}, {"kRowVectors", landing.row_bytes() / 16}, {"kScatters", scatters}}},
      .operands = {input},
      .arguments = {tokens},
      .sent_bytes = bytes};
  grid.operands.resize(1 + ranks, output);
  return grid;
}

TaskGrid RankSum::tile(const TileContext& context) const {
  const int64_t tokens = ceil_div(context.target.batch, context.target.workers);
  const int64_t vectors = output.width / kRowAlignment;
  const Span rows = Span::along(1, tokens);
  return {
      .shape = {1, Extent(kTokens, tokens)},
      .accesses = {{AccessMode::kRead, parts.tensor, {rows, {}, {}}}, {AccessMode::kWrite, output.tensor, {rows, {}}}},
      .tile = {kName, {{"kVectors", vectors}}},
      .operands = {output, parts},
      .arguments = {tokens},
      .turns = ceil_div(tokens * vectors, 32 * kConsumerWarps)};
}

}  // namespace megaloom
