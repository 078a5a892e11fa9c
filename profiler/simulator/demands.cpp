#include "profiler/simulator/demands.h"

#include <cmath>

#include "core/ops/staged_linear.h"

namespace megaloom {
namespace {

constexpr double kKilobyte = 1024;

/// That a matmul's weights are multiplied by, on average.
int64_t tokens_of(const Plan& plan, const TaskGrid& grid) {
  if (grid.usual_tokens > 0) return grid.usual_tokens;
  return grid.has_blocks() ? ceil_div(plan.target.batch * grid.grouping.slots, grid.grouping.groups)
                           : plan.target.batch;
}

/// The same as the tensor cores see it.
double columns_of(const Plan& plan, const TaskGrid& grid, const Operator& op) {
  if (const auto* chunks = std::get_if<ChunkAttention>(&op))
    return static_cast<double>(chunks->attention.group() * plan.target.batch) / plan.target.sequence_count();
  if (grid.varies && !grid.has_blocks() && !grid.steers) return 0;
  return static_cast<double>(round_up(tokens_of(plan, grid), plan.tiles.is_wide() ? 64 : kMmaTokens));
}

/// Bytes of bfloat16 for each that is streamed.
double widening_of(const Plan& plan, const TaskGrid& grid) {
  double most = 1;
  for (const Access& access : grid.accesses) {
    const Tensor& tensor = plan.graph.tensors[access.tensor];
    most = std::max(most, tensor.type == DType::kFp8 ? 2 : 16.0 / tensor.format.bits());
  }
  return most;
}

double turns_of(const Plan& plan, const TaskGrid& grid, const Operator& op, int64_t tasks) {
  if (const auto* chunks = std::get_if<ChunkAttention>(&op))
    return static_cast<double>(ceil_div(plan.target.sequence_count() * chunks->attention.kv_heads(), tasks));
  if (grid.tile.name == kStagedLinear) return 1;
  if (std::holds_alternative<Linear>(op)) return static_cast<double>(grid.arguments[0]);
  if (std::holds_alternative<WideLinear>(op)) return static_cast<double>(ceil_div(grid.arguments[0], kConsumerWarps));
  return static_cast<double>(grid.turns * (grid.shape.front().symbol == kTokens ? grid.shape.front().divisor : 1));
}

/// How full its ring stages are. A row's last one may be short, and a pass may have few strips; they take as long.
double fullness_of(const Plan& plan, const TaskGrid& grid, const Operator& op) {
  const auto share = [](int64_t part, int64_t unit) {
    return static_cast<double>(part) / static_cast<double>(round_up(part, unit));
  };
  if (const auto* linear = std::get_if<Linear>(&op)) {
    const int64_t bytes =
        plan.graph[linear->weight].format.strip_bytes(static_cast<int>(linear->input.width / linear->splits));
    return share(grid.tile.name == kStagedLinear ? bytes * grid.arguments[0] : bytes, grid.tile.page_bytes);
  }
  return std::holds_alternative<WideLinear>(op) ? share(grid.arguments[0], kConsumerWarps) : 1;
}

/// Where the data decides what a task touches, its region is all of a tensor, and it has a share of that.
double kilobytes_of(const Plan& plan, const TaskGrid& grid, const Access& access, const Coordinates& at,
                    int64_t tasks) {
  const Tensor& tensor = plan.graph.tensors[access.tensor];
  if (tensor.is_fixed() || tensor.kind == TensorKind::kCache || tensor.kind == TensorKind::kTable) return 0;
  double bytes = size_of(tensor.type);
  for (std::size_t dim = 0; dim < tensor.shape.size(); ++dim)
    bytes *= static_cast<double>(access.region[dim].at(at, tensor.shape[dim].at(plan.target.bounds())).size());
  if (grid.late_stream_bytes > 0 && tensor.shape.front().symbol != kTokens) return 0;  // parts, which few tokens have
  if (access.mode == AccessMode::kScatter || grid.late_stream_bytes > 0)
    return bytes / kKilobyte / static_cast<double>(tasks);
  if (access.mode == AccessMode::kGather) bytes /= static_cast<double>(grid.grouping.slots);
  return bytes / kKilobyte * static_cast<double>(tokens_of(plan, grid)) / plan.target.batch;
}

}  // namespace

Demands::Demands(const Plan& plan, int index, const Coordinates& typical, int64_t tasks, bool streams)
    : kind_(plan.grids[index].tile.name) {
  const TaskGrid& grid = plan.grids[index];
  const Operator& op = plan.graph.nodes[index].op;
  if (grid.holds_stream) kind_ += " held";
  if (std::holds_alternative<Attention>(op) && !streams) kind_ += " merge";

  // The simulator plays a send's bytes itself.
  for (const Access& access : grid.accesses) {
    if (access.mode != AccessMode::kStream && grid.sent_bytes == 0)
      fixed_[access.reads() ? kReadKb : kWrittenKb] += kilobytes_of(plan, grid, access, typical, tasks);
  }
  fixed_[kSetup] = fixed_[kReceive] = fixed_[kTask] = 1;
  fixed_[kTurn] = turns_of(plan, grid, op, tasks);
  if (!plan.tiles.is_wide()) fixed_[kReceivedKb] = fixed_[kReadKb];
  // It starts on the first block of keys.
  if (std::holds_alternative<SelfAttention>(op)) fixed_[kReceivedKb] /= static_cast<double>(grid.turns);
  const auto* linear = std::get_if<Linear>(&op);
  if (linear != nullptr && grid.tile.name != kStagedLinear) {
    const double held =
        static_cast<double>(Linear::held_columns(ceil_div(plan.target.batch, grid.stream_sharers)) * linear->splits) /
        static_cast<double>(linear->input.width);
    fixed_[kReceivedKb] *= std::min(held, 1.0);
    reads_in_parts_ = held < 1 || linear->addends;
  }
  const bool is_split = linear != nullptr && linear->splits > 1;  // and so perhaps two grids
  fixed_[kSharedKb] =
      fixed_[kReceivedKb] * (is_split ? 1 : std::min(static_cast<double>(tasks) / plan.target.workers, 1.0));

  // Memory delivers once what several tasks share, and each works on all of it.
  const double scale = static_cast<double>(grid.stream_sharers) / fullness_of(plan, grid, op);
  const bool is_matmul = linear != nullptr || std::holds_alternative<WideLinear>(op);
  const auto stage_bytes = static_cast<double>(is_matmul ? grid.tile.page_bytes : plan.shared.page_bytes);
  const double widening = widening_of(plan, grid);
  if (widening > 1) kind_ += " " + std::to_string(std::lround(16 / widening)) + "-bit";
  stage_bytes_ = static_cast<int64_t>(std::ceil(stage_bytes / scale));
  per_byte_[kStage] = scale / stage_bytes;
  per_byte_[kStreamedKb] = scale / kKilobyte;
  per_byte_[kHeldKb] = grid.holds_stream ? per_byte_[kStreamedKb] : 0;
  per_byte_[kWidenedKb] = widening > 1 ? widening * per_byte_[kStreamedKb] : 0;
  per_byte_[kTokenKb] =
      widening * columns_of(plan, grid, op) * per_byte_[kStreamedKb] / static_cast<double>(grid.stream_sharers);
  if (linear != nullptr && linear->gated && (linear->grouping || linear->picks)) further_stages_ = 1;
}

Terms Demands::amounts(int64_t bytes) const {
  Terms amounts = fixed_;
  for (std::size_t term = 0; term < amounts.size(); ++term)
    amounts[term] += per_byte_[term] * static_cast<double>(bytes);
  return amounts;
}

std::vector<Demands> demands_of(const Plan& resolved, const std::vector<int64_t>& streamed_bytes) {
  struct Tally {
    Coordinates first{};
    int64_t tasks = 0;
    bool streams = false;
  };
  std::vector<Tally> tallies(resolved.grids.size());
  for (std::size_t id = 0; id < resolved.tasks.size(); ++id) {
    const Task& task = resolved.tasks[id];
    const TaskGrid& grid = resolved.grids[task.grid];
    if (grid.is_idle(task.at) || (grid.has_blocks() && streamed_bytes[id] == 0)) continue;
    Tally& tally = tallies[task.grid];
    if (tally.tasks++ == 0) tally.first = task.at;
    tally.streams = tally.streams || streamed_bytes[id] > 0;
  }
  std::vector<Demands> demands;
  demands.reserve(tallies.size());
  for (const auto& [first, tasks, streams] : tallies)
    demands.emplace_back(resolved, demands.size(), first, std::max<int64_t>(tasks, 1), streams);
  return demands;
}

}  // namespace megaloom
