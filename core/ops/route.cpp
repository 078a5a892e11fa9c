#include "core/ops/route.h"

#include <numeric>

#include "core/ops/group.h"
#include "core/reference/evaluation.h"
#include "core/support/error.h"

namespace megaloom {
namespace {

/// Indices, best first.
std::vector<int> ranking(const Eigen::ArrayXf& merits) {
  std::vector<int> ranked(merits.size());
  std::iota(ranked.begin(), ranked.end(), 0);
  std::ranges::stable_sort(ranked, std::greater(), [&](int index) { return merits[index]; });
  return ranked;
}

/// Rules out the experts of the other groups. Those of pinned experts are kept first; returns how much worse that is.
float keep_best_groups(const RouteRule& rule, std::span<const int> pinned, Eigen::ArrayXf& merits) {
  const int64_t size = merits.size() / rule.groups;
  Eigen::ArrayXf of_groups(rule.groups);
  for (int64_t group = 0; group < rule.groups; ++group) {
    const Eigen::ArrayXf own = merits.segment(group * size, size);
    const std::vector<int> best = ranking(own);
    of_groups[group] = own[best[0]] + (rule.is_sigmoid ? own[best[1]] : 0);
  }
  std::vector<int> ranked = ranking(of_groups);
  const float least = of_groups[ranked[rule.kept_groups - 1]];
  std::ranges::stable_partition(ranked, [&](int group) {
    return std::ranges::any_of(pinned, [&](int expert) { return expert >= 0 && expert / size == group; });
  });
  for (const int group : std::span(ranked).subspan(rule.kept_groups)) merits.segment(group * size, size) = -INFINITY;
  return least - of_groups(std::span(ranked).first(rule.kept_groups)).minCoeff();
}

}  // namespace

std::string RouteRule::text() const {
  std::string text = normalizes ? "normalized" : "plain";
  if (is_sigmoid) text += " sigmoid";
  if (score_scale != 1) text += fmt::format(" score_scale={}", score_scale);
  if (weight_scale != 1) text += fmt::format(" weight_scale={}", weight_scale);
  if (groups > 1) text += fmt::format(" groups={}/{}", kept_groups, groups);
  return text;
}

std::string Route::attributes() const { return fmt::format("top_k={} {}", output.width, rule.text()); }

void Route::evaluate(Evaluation& values) const {
  if (norm) throw Bug("the reference runs graphs before fusion");
  const int64_t experts = values.shape(weight)[0].size;
  const auto vector_or = [&](const View& view, float usual) -> Eigen::ArrayXf {
    if (view) return values.get(view).row(0).transpose().array();
    return Eigen::ArrayXf::Constant(experts, usual);
  };
  const Eigen::ArrayXf bias = vector_or(rule.bias, 0);
  const Eigen::ArrayXf preference = vector_or(rule.preference, 0);
  const Eigen::ArrayXf scales = vector_or(rule.expert_scales, 1) * rule.weight_scale;
  const Matrix products = values.get(input) * values.weight_rows(weight, 0, experts).transpose();
  const int64_t top_k = output.width;
  std::vector<int> chosen = values.integers(pinned);
  Matrix weights(values.tokens(), top_k);
  for (int token = 0; token < values.tokens(); ++token) {
    const std::span<int> own = std::span(chosen).subspan(token * top_k, top_k);
    const Eigen::ArrayXf scores = (products.row(token).transpose().array() + bias) * rule.score_scale;
    Eigen::ArrayXf shares = (scores - scores.maxCoeff()).exp();
    Eigen::ArrayXf merits = scores;
    if (rule.is_sigmoid) {
      shares = 1 / (1 + (-scores).exp());
      merits = shares + preference;
    }
    // A sigmoid's slope is at most a quarter.
    const float typical = std::sqrt(scores.square().mean()) / (rule.is_sigmoid ? 4.0F : 1.0F);
    if (rule.groups > 1) values.note_regret(keep_best_groups(rule, own, merits) / typical);
    const std::vector<int> ranked = ranking(merits);
    float total = 0;
    for (int64_t slot = 0; slot < top_k; ++slot) {
      int& expert = own[slot];
      if (expert < 0) expert = ranked[slot];
      total += shares[expert];
      weights(token, slot) = shares[expert] * scales[expert];
      values.note_regret((merits[ranked[slot]] - merits[expert]) / typical);
    }
    if (rule.is_sigmoid) {
      weights.row(token) /= rule.normalizes ? total + 1e-20F : 1;
    } else {
      weights.row(token) /= rule.normalizes ? total : shares.sum();
    }
  }
  values.set_integers(output, std::move(chosen));
  values.set(output, std::move(weights));
}

std::string TopK::attributes() const { return rule.text() + (grouping ? " grouping" : ""); }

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
  for (const View& vector : {rule.bias, rule.preference, rule.expert_scales}) {
    if (vector) accesses.push_back({AccessMode::kRead, vector.tensor, {Span::all()}});
  }
  return {.shape = {1, Extent(kTokens, tokens)},
          .accesses = accesses,
          .tile = {kName,
                   {{"kExperts", scores.width},
                    {"kSplits", shape.size() > 2 ? shape[1].size : 1},
                    {"kTopK", output.width},
                    {"kNormalizes", rule.normalizes},
                    {"kSigmoid", rule.is_sigmoid},
                    {"kScoreScale", rule.score_scale},
                    {"kWeightScale", rule.weight_scale},
                    {"kExpertGroups", rule.groups},
                    {"kKeptGroups", rule.kept_groups},
                    {"kBias", static_cast<bool>(rule.bias)},
                    {"kPreference", static_cast<bool>(rule.preference)},
                    {"kExpertScales", static_cast<bool>(rule.expert_scales)},
                    {"kPicks", static_cast<bool>(picks)},
                    {"kTurns", grouping ? ceil_div(tokens, kConsumerWarps) : 0},
                    {"kGroups", grouping.groups},
                    {"kBlockRows", grouping.block_rows}},
                   Group::scratch_bytes(grouping)},
          .operands = {output, scores, pinned, picks, rule.bias, rule.preference, rule.expert_scales},
          .arguments = {tokens, grouping.most_blocks},
          .grouping = grouping,
          .group_use = grouping ? GroupUse::kMakes : GroupUse::kNone};
}

}  // namespace megaloom
