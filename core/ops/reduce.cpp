#include "core/ops/reduce.h"

#include <fmt/core.h>

#include "core/reference/evaluation.h"

namespace megaloom {
namespace {

Eigen::ArrayXf reduced(const Eigen::ArrayXf& run, Reduce::Kind kind, float epsilon) {
  const auto one = [](float value) { return Eigen::ArrayXf::Constant(1, value); };
  const auto exp = [](float value) { return std::exp(value); };  // Eigen's own never reaches zero
  switch (kind) {
    case Reduce::Kind::kSum: return one(run.sum());
    case Reduce::Kind::kMean: return one(run.mean());
    case Reduce::Kind::kMax: return one(run.hasNaN() ? NAN : run.maxCoeff());
    case Reduce::Kind::kMin: return one(run.hasNaN() ? NAN : run.minCoeff());
    case Reduce::Kind::kSoftmax: return reduced(run, Reduce::Kind::kLogSoftmax, 0).unaryExpr(exp);
    case Reduce::Kind::kLogSoftmax: return run - run.maxCoeff() - std::log((run - run.maxCoeff()).unaryExpr(exp).sum());
    case Reduce::Kind::kLayerNorm: break;
  }
  return (run - run.mean()) / std::sqrt((run - run.mean()).square().mean() + epsilon);
}

}  // namespace

std::vector<View*> Reduce::inputs() {
  std::vector<View*> views;
  prologue.add_views(views);
  epilogue.add_views(views);
  return views;
}

std::string Reduce::attributes() const {
  return fmt::format("{} over {} of {}{}{}", kKinds.at(static_cast<std::size_t>(kind)), length, prologue.text(),
                     kind == Kind::kLayerNorm ? fmt::format(" epsilon={}", epsilon) : "",
                     epilogue.expression.is_identity() ? "" : " then " + epilogue.text());
}

void Reduce::evaluate(Evaluation& values) const {
  values.set_rows(output, [&](int token) {
    const std::vector<float> row = prologue.evaluate(values, token);
    std::vector<float> results;
    for (int64_t first = 0; first < prologue.width; first += length) {
      const Eigen::ArrayXf run = reduced(Eigen::ArrayXf::Map(&row[first], length), kind, epsilon);
      results.insert(results.end(), run.begin(), run.end());
    }
    return epilogue.evaluate(values, token, results);
  });
}

TaskGrid Reduce::tile(const TileContext& context) const {
  constexpr int64_t kMostRuns = 1024;  // of a task, whose summaries lie in its scratch
  const int64_t threads = 32 * kConsumerWarps;
  const int64_t runs = prologue.width / length;
  const int64_t results = normalizes(kind) ? length : 1;
  const int64_t vectors = ceil_div(length, kRowAlignment);
  int64_t lanes = std::min<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(vectors)), 32);
  // A task writes whole vectors, and has a run for every few lanes.
  const int64_t share = std::max(ceil_div(runs, context.workers_per_token()), vectors > 32 ? 1 : threads / lanes);
  const int64_t task_runs =
      std::min({round_up(share, results % kRowAlignment == 0 ? 1 : kRowAlignment), kMostRuns, runs});
  const int64_t teams = runs == 1 ? context.teams(std::min<int64_t>(threads / vectors, kConsumerWarps)) : 1;
  if (vectors > 32 && task_runs < kConsumerWarps) lanes = threads / teams;

  const int64_t block = round_up(task_runs * results, kRowAlignment);
  TaskGrid grid = {.shape = {Extent(kTokens), ceil_div(runs, task_runs)},
                   .accesses = {block_access(AccessMode::kWrite, output, block)},
                   .tile = {kName,
                            {{"kKind", static_cast<int64_t>(kind)},
                             {"kLength", length},
                             {"kRuns", task_runs},
                             {"kLanes", lanes},
                             {"kTeams", teams},
                             {"kEpsilon", epsilon},
                             {"kFloatOutput", context.is_float(output)}},
                            12 * (teams * task_runs + kConsumerWarps)},
                   .operands = {output},
                   .turns = ceil_div(task_runs * lanes, threads) * ceil_div(vectors, lanes)};
  prologue.add_to(grid, context, "Prologue", round_up(task_runs * length, kRowAlignment));
  epilogue.add_to(grid, context, "Epilogue", block);
  return grid;
}

}  // namespace megaloom
