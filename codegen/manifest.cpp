#include "codegen/manifest.h"

#include <fmt/core.h>

#include "codegen/emit.h"
#include "core/ir/print.h"
#include "core/reference/weight_source.h"
#include "core/support/text.h"

namespace megaloom {
namespace {

using abi::u32;
using launcher::Manifest;

static_assert(static_cast<int>(Space::kMailbox) == static_cast<int>(Manifest::Space::kMailbox));
static_assert(kConsumerWarps == abi::kConsumerWarps);

void add_tensors(const Plan& plan, Manifest& manifest) {
  std::string layout;
  for (std::size_t id = 0; id < plan.graph.tensors.size(); ++id) {
    const Tensor& tensor = plan.graph.tensors[id];
    const auto& [space, offset, row_stride] = plan.memory.tensors[id];
    manifest.tensors.push_back({tensor.name, static_cast<Manifest::Space>(space), offset, row_stride});
    if (space != Space::kWeights) continue;
    layout += fmt::format("{}@{}+{};", tensor.name, offset, tensor.packed_bytes());
    if (tensor.kind == TensorKind::kConstant) manifest.constants.push_back({offset, tensor.values});
    const bool is_matrix = tensor.shape.size() > 1;
    for (const WeightPart& part : tensor.parts) {
      manifest.weights.push_back({part.name,
                                  offset,
                                  {.rows = static_cast<u32>(part.rows),
                                   .columns = static_cast<u32>(is_matrix ? tensor.width() : 1),
                                   .is_matrix = is_matrix ? 1U : 0U,
                                   .row_offset = static_cast<u32>(part.first_row),
                                   .interleaved = part.interleaved ? 1U : 0U,
                                   .mean = part.mean,
                                   .spread = part.spread,
                                   .seed = random_seed(part)}});
    }
  }
  manifest.weight_layout = fingerprint(layout);
}

void add_operators(const Plan& plan, const TileTable& tiles, Manifest& manifest) {
  for (std::size_t index = 0; index < plan.grids.size(); ++index) {
    const TaskGrid& grid = plan.grids[index];
    Manifest::Operator op = {grid.name,
                             tiles.of_grid[index],
                             {static_cast<int>(grid.arguments[0]), static_cast<int>(grid.arguments[1])},
                             static_cast<int>(grid.shape.size()),
                             grid.shape.front().symbol == kTokens ? static_cast<int>(grid.shape.front().divisor) : 0};
    for (const View& view : grid.operands) {
      op.operands.push_back({view.tensor, view ? view.offset * size_of(plan.graph[view].type) : 0});
    }
    manifest.operators.push_back(std::move(op));
  }
}

abi::Task bare_task(const Plan& plan, TaskId id) {
  const Task& task = plan.tasks[id];
  return {task.grid, {task.at[0], task.at[1], task.at[2]}, id};
}

/// One launch. In-data events need no table: their readers poll the payload.
void add_queues(const Plan& plan, const TileTable& tiles, Manifest& manifest) {
  std::vector<int> counter_of(plan.events.size(), -1);
  for (EventId event = 0; event < std::ssize(plan.events); ++event) {
    if (plan.lowering(event) != Lowering::kCounter || plan.events[event].consumers.empty()) continue;
    counter_of[event] = static_cast<int>(manifest.counters.size());
    manifest.counters.push_back(event_name(plan, event));
  }
  const auto add_links = [&](const std::vector<EventId>& events) {
    const std::size_t first = manifest.links.size();
    for (const EventId event : events) {
      if (counter_of[event] < 0) continue;
      manifest.links.push_back({static_cast<u32>(counter_of[event]), static_cast<u32>(plan.events[event].count)});
    }
    return static_cast<int>(manifest.links.size() - first);
  };

  const std::size_t workers = plan.queues.size();
  const std::size_t turns = std::ranges::max(plan.queues, {}, &std::vector<TaskId>::size).size();
  manifest.tasks.assign(turns * workers, {.op = -1});
  for (std::size_t worker = 0; worker < workers; ++worker) {
    for (std::size_t turn = 0; turn < plan.queues[worker].size(); ++turn) {
      const TaskId id = plan.queues[worker][turn];
      abi::Task& record = manifest.tasks[turn * workers + worker] = bare_task(plan, id);
      record.first_link = static_cast<int>(manifest.links.size());
      record.waits = add_links(plan.tasks[id].waits);
      record.notifies = add_links(plan.tasks[id].notifies);
    }
  }
  manifest.launches = {{tiles.entries.front().entry, static_cast<int>(workers), 0, static_cast<int>(turns)}};
}

/// A launch per grid, with a block per task. The kernel boundaries are the plan's barriers.
void add_launch_chain(const Plan& plan, const TileTable& tiles, Manifest& manifest) {
  for (TaskId id = 0; id < std::ssize(plan.tasks); ++id) {
    const int grid = plan.tasks[id].grid;
    if (grid == std::ssize(manifest.launches)) {
      manifest.launches.push_back({tiles.entries[tiles.of_grid[grid]].entry, 0, id, 1});
    }
    ++manifest.launches.back().blocks;
    manifest.tasks.push_back(bare_task(plan, id));
  }
}

}  // namespace

Manifest make_manifest(const Plan& plan) {
  Manifest manifest = {.batch = plan.target.batch,
                       .takes_chunks = plan.family == TileFamily::kWgmma,
                       .persistent = plan.mode != LaunchMode::kGraph,
                       .threads = plan.family == TileFamily::kWgmma ? abi::kWideBlockThreads : abi::kBlockThreads,
                       .shared_bytes = static_cast<int>(plan.shared.bytes()),
                       .ring_pages = plan.shared.ring_pages,
                       .pages_in_flight = plan.shared.pages_in_flight,
                       .weight_bytes = plan.memory.weight_bytes,
                       .kv_page_tokens = plan.kv_page_tokens,
                       .cache_bytes_per_token = plan.memory.cache_bytes_per_token,
                       .exchange_bytes = plan.memory.exchange_bytes,
                       .workspace_bytes = plan.memory.workspace_bytes,
                       .mailbox_row_bytes = plan.memory.mailbox_row_bytes};
  const TileTable tiles(plan);
  add_tensors(plan, manifest);
  add_operators(plan, tiles, manifest);
  if (manifest.persistent) {
    add_queues(plan, tiles, manifest);
  } else {
    add_launch_chain(plan, tiles, manifest);
  }
  return manifest;
}

}  // namespace megaloom
