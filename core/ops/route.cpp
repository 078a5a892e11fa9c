#include "core/ops/route.h"

#include <numeric>

#include "core/ops/group.h"
#include "core/reference/evaluation.h"
#include "core/support/error.h"

namespace megaloom {

std::string Route::attributes() const {
  return fmt::format("top_k={}{}", output.width, normalizes ? " normalized" : "");
}

void Route::evaluate(Evaluation& values) const {
  if (norm) throw Bug("the reference runs graphs before fusion");
  const Matrix scores = values.get(input) * values.weight_rows(weight, 0, values.shape(weight)[0].size).transpose();
  const int64_t top_k = output.width;
  std::vector<int> chosen = values.integers(pinned);
  Matrix weights(values.tokens(), top_k);
  for (int token = 0; token < values.tokens(); ++token) {
    const auto score = [&](int expert) { return scores(token, expert); };
    std::vector<int> ranked(scores.cols());
    std::iota(ranked.begin(), ranked.end(), 0);
    std::ranges::stable_sort(ranked, std::greater(), score);
    const Eigen::ArrayXf shares = (scores.row(token).array() - score(ranked[0])).exp();
    for (int64_t slot = 0; slot < top_k; ++slot) {
      int& expert = chosen[token * top_k + slot];
      if (expert < 0) expert = ranked[slot];
      weights(token, slot) = shares[expert];
      values.note_regret((score(ranked[slot]) - score(expert)) / scores.row(token).norm() *
                         std::sqrt(static_cast<float>(scores.cols())));
    }
    weights.row(token) /= normalizes ? weights.row(token).sum() : shares.sum();
  }
  values.set_integers(output, std::move(chosen));
  values.set(output, std::move(weights));
}

std::string TopK::attributes() const {
  return fmt::format("{}{}", normalizes ? "normalized" : "plain", grouping ? " grouping" : "");
}

TaskGrid TopK::tile(const TileContext& context) const {
  const std::vector<Extent>& shape = context.tensors[scores.tensor].shape;
  const int64_t tokens =
      round_up(ceil_div(context.target.batch, grouping ? 1 : context.target.workers), kConsumerWarps);
  const auto rows_of = [&](const View& view) {
    Region region(context.tensors[view.tensor].shape.size());
    region[0] = Span::along(1, tokens);
    return region;
  };
  std::vector<Access> accesses = {{AccessMode::kRead, scores.tensor, rows_of(scores)},
                                  {AccessMode::kRead, pinned.tensor, rows_of(pinned)},
                                  {AccessMode::kWrite, output.tensor, rows_of(output)}};
  if (grouping) accesses.push_back({AccessMode::kScatter, grouping.table.tensor, Region(2)});
  if (picks) accesses.push_back({AccessMode::kWrite, picks.tensor, rows_of(picks)});
  return {.shape = {1, Extent(kTokens, tokens)},
          .accesses = accesses,
          .tile = {kName,
                   {{"kExperts", scores.width},
                    {"kSplits", shape.size() > 2 ? shape[1].size : 1},
                    {"kTopK", output.width},
                    {"kNormalizes", normalizes},
                    {"kPicks", static_cast<bool>(picks)},
                    {"kTurns", grouping ? ceil_div(tokens, kConsumerWarps) : 0},
                    {"kGroups", grouping.groups},
                    {"kBlockRows", grouping.block_rows}},
                   Group::scratch_bytes(grouping)},
          .operands = {output, scores, pinned, picks},
          .arguments = {tokens, grouping.most_blocks},
          .grouping = grouping,
          .group_use = grouping ? GroupUse::kMakes : GroupUse::kNone};
}

}  // namespace megaloom
