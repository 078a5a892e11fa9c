#include "codegen/manifest.h"

#include <fmt/core.h>

#include "codegen/emit.h"
#include "codegen/task_tables.h"
#include "core/ir/print.h"
#include "core/reference/weight_source.h"
#include "core/support/error.h"
#include "core/support/text.h"

namespace megaloom {
namespace {

using abi::u32;

static_assert(static_cast<int>(Space::kMailbox) == static_cast<int>(Manifest::Space::kMailbox));
static_assert(Ranks::kMost == abi::kMostRanks);
static_assert(TaskGrid::kGroupOperands == abi::kGroupOperands);
static_assert(kConsumerWarps == abi::kConsumerWarps);

void add_tensors(const Plan& plan, Manifest& manifest) {
  std::string layout;
  for (std::size_t id = 0; id < plan.graph.tensors.size(); ++id) {
    const Tensor& tensor = plan.graph.tensors[id];
    const auto& [space, offset, row_stride] = plan.memory.tensors[id];
    manifest.tensors.push_back({tensor.name, static_cast<Manifest::Space>(space), offset, row_stride,
                                space == Space::kExchange ? row_stride * tensor.rows(plan.target.bounds()) : 0});
    if (space != Space::kWeights) continue;
    layout += fmt::format("{}:{}@{}+{};", tensor.name, type_name(tensor), offset, tensor.packed_bytes());
    if (tensor.kind == TensorKind::kConstant) manifest.constants.push_back({offset, tensor.values});
    using Place = abi::WeightPlace;
    const Place::Kind vector = tensor.type == DType::kF32 ? Place::kF32Vector : Place::kBf16Vector;
    for (const WeightPart& part : tensor.parts) {
      manifest.weights.push_back(
          {part.name,
           part.shape,
           offset,
           {tensor.is_matrix() ? Place::kMatrix : vector, tensor.format, static_cast<u32>(part.rows),
            static_cast<u32>(tensor.is_matrix() ? tensor.width() : 1), static_cast<u32>(part.first_row),
            part.interleaved ? 1U : 0U},
           noise_of(part),
           part.transposed,
           part.is_optional,
           plan.ranks.count() > 1 && part.split != Split::kNone ? (part.split == Split::kColumns ? 1 : 0) : -1});
    }
  }
  manifest.weight_layout = fingerprint(layout);
}

std::vector<View> operands_of(const TaskGrid& grid, int64_t count) {
  std::vector<View> operands = grid.operands;
  if (!grid.grouping) return operands;
  operands.resize(count - abi::kGroupOperands);
  const Grouping& grouping = grid.grouping;
  operands.insert(operands.end(), {grouping.members(), grouping.prefix_sum(), grouping.blocks(), grouping.keys});
  return operands;
}

void add_operators(const Plan& plan, const TileTable& tiles, Manifest& manifest) {
  for (std::size_t index = 0; index < plan.grids.size(); ++index) {
    const TaskGrid& grid = plan.grids[index];
    const bool per_token = grid.shape.front().symbol == kTokens;
    Manifest::Operator op = {grid.name,
                             {.tile = static_cast<short>(tiles.of_grid[index]),
                              .task_tokens = static_cast<short>(per_token ? grid.shape.front().divisor : 0),
                              .arguments = {static_cast<int>(grid.arguments[0]), static_cast<int>(grid.arguments[1])},
                              .has_blocks = grid.has_blocks(),
                              .slots = static_cast<unsigned char>(grid.grouping.slots)},
                             static_cast<int>(grid.shape.size())};
    for (const View& view : operands_of(grid, plan.shared.operands)) {
      const int rank = grid.sent_bytes > 0 ? static_cast<int>(op.operands.size()) - 1 : -1;
      op.operands.push_back({view.tensor, view ? view.offset * size_of(plan.graph[view].type) : 0, rank});
    }
    if (const auto [operand, box_rows] = grid.mapped; operand >= 0) {
      op.operands[operand].mapped_columns = static_cast<int>(grid.operands[operand].width);
      op.operands[operand].box_rows = static_cast<int>(box_rows);
    }
    op.strided = grid.strided.tensor;
    manifest.operators.push_back(std::move(op));
  }
}

/// 0 if some layer sees all positions.
int longest_window(const std::vector<Pool>& pools) {
  int longest = 0;
  for (const Pool& pool : pools) {
    if (pool.window == 0 && !pool.is_recurrent()) return 0;
    longest = std::max(longest, pool.window);
  }
  return longest;
}

}  // namespace

Manifest make_manifest(const Plan& plan) {
  Manifest manifest = {
      .chip = plan.target.chip(),
      .batch = plan.target.batch,
      .takes_chunks = plan.tiles.takes_chunks,
      .devices = plan.ranks.devices,
      .persistent = plan.mode != LaunchMode::kGraph,
      .threads = plan.tiles.is_wide() || plan.trades_registers() ? abi::kWideBlockThreads : abi::kBlockThreads,
      .shared_bytes = static_cast<int>(plan.shared.bytes()),
      .ring_pages = plan.shared.ring_pages,
      .pages_in_flight = plan.shared.pages_in_flight,
      .operands = static_cast<int>(plan.shared.operands),
      .weight_bytes = plan.memory.weight_bytes,
      .pools = pools_of(plan.graph),
      .kv_page_tokens = plan.kv_page_tokens,
      .workspace_bytes = plan.memory.workspace_bytes,
      .mailbox_row_bytes = plan.memory.mailbox_row_bytes,
      .mailbox_swept_bytes = plan.memory.mailbox_swept_bytes};
  manifest.vocabulary = static_cast<int>(plan.graph.vocabulary());
  manifest.window = longest_window(manifest.pools);
  const TileTable tiles(plan);
  add_tensors(plan, manifest);
  add_operators(plan, tiles, manifest);
  add_task_tables(plan, tiles, manifest);
  return manifest;
}

}  // namespace megaloom
