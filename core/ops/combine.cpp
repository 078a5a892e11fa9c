#include "core/ops/combine.h"

#include <fmt/format.h>

#include "core/support/text.h"

namespace megaloom {
namespace {

void add_step(TaskGrid& grid, const TileContext& context, const Combine::Step& step, int64_t index, int64_t block) {
  step.formula.add_to(grid, context, fmt::format("Formula{}", index).c_str(), block);
  grid.tile.members += fmt::format(R"(struct Step{0} : Formula{0} {{
  static constexpr int kGain = {1};
  static constexpr float kEpsilon = {2};
  static constexpr bool kAddsOne = {3};
}};
)",
                                   index, step.norm ? std::ssize(grid.operands) : -1, float_literal(step.norm.epsilon),
                                   step.norm.adds_one);
  if (!step.norm) return;
  grid.operands.push_back(step.norm.gain);
  grid.accesses.push_back({AccessMode::kRead, step.norm.gain.tensor, {Span::all()}});
}

}  // namespace

std::vector<View*> Combine::inputs() {
  std::vector views = {&parts, &residual, &routes, &norm.gain};
  for (Step& step : steps) {
    views.push_back(&step.norm.gain);
    step.formula.add_views(views);
  }
  return views;
}

std::string Combine::attributes() const {
  std::vector<std::string> fused;
  for (const Step& step : steps) {
    if (step.norm) fused.push_back(fmt::format("norm(epsilon={})", step.norm.epsilon));
    fused.push_back(step.formula.text());
  }
  if (norm) fused.push_back(fmt::format("norm(epsilon={})", norm.epsilon));
  return join(fused, "; ");
}

TaskGrid Combine::tile(const TileContext& context) const {
  const int64_t run = 256 * kConsumerWarps;  // 8 values a thread
  const std::vector<Extent>& shape = context.tensors[parts.tensor].shape;
  const int64_t count = shape.size() > 2 ? shape[1].size : 1;
  const int64_t runs_in_flight = std::max<int64_t>(16 / count, 1);
  const bool takes_rows = norm || std::ranges::any_of(steps, [](const Step& step) { return !!step.norm; });
  const int64_t block =
      std::min(round_up(parts.width, run), takes_rows ? kWidestNorm : run * std::min<int64_t>(runs_in_flight, 4));
  std::vector<Access> accesses = {
      shape.size() > 2 ? Access{AccessMode::kRead, parts.tensor, {Span::along(0), Span::all(), Span::along(1, block)}}
                       : block_access(AccessMode::kRead, parts, block),
      block_access(AccessMode::kWrite, output, block)};
  if (norm) accesses.push_back(block_access(AccessMode::kWrite, normalized, block));
  if (residual) accesses.push_back(block_access(AccessMode::kRead, residual, block));
  if (routes) accesses.push_back({AccessMode::kRead, routes.tensor, {Span::along(0), Span::all(), Span::all()}});
  if (norm) accesses.push_back({AccessMode::kRead, norm.gain.tensor, {Span::all()}});
  TaskGrid grid = {
      .shape = {Extent(kTokens), ceil_div(parts.width, block)},
      .accesses = accesses,
      .tile = {kName,
               {{"kWidth", parts.width},
                {"kBlock", block},
                {"kTeams", !steps.empty() ? 1 : context.teams(std::min<int64_t>(runs_in_flight, 4) * run / block)},
                {"kParts", count},
                {"kWeighted", static_cast<bool>(routes)},
                {"kResidual", static_cast<bool>(residual)},
                {"kNorm", static_cast<bool>(norm)},
                {"kEpsilon", norm.epsilon},
                {"kAddsOne", norm.adds_one},
                {"kSteps", int64_t{std::ssize(steps)}}},
               kConsumerWarps * 4},
      .operands = {output, parts, residual, routes, norm.gain, normalized}};
  for (const Step& step : steps) add_step(grid, context, step, &step - steps.data(), block);
  return grid;
}

}  // namespace megaloom
