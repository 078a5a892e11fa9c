#include "core/ir/plan.h"

#include <algorithm>
#include <numeric>

namespace megaloom {

Knobs Plan::chosen_knobs() const {
  Knobs chosen;
  for (const Knob& knob : knobs) chosen[knob.name] = knob.value;
  return chosen;
}

Knobs Plan::changed_knobs() const {
  Knobs changed;
  for (const Knob& knob : knobs) {
    if (knob.value != knob.fallback) changed[knob.name] = knob.value;
  }
  return changed;
}

int Plan::ready_queue_of(TaskId task) const {
  const auto queue = std::ranges::upper_bound(dynamic.queues, task, {}, &Interval::end);
  return queue != dynamic.queues.end() && queue->begin <= task ? static_cast<int>(queue - dynamic.queues.begin()) : -1;
}

std::vector<int> Plan::loads(const Grouping& grouping) const {
  std::vector<int> rows(grouping.groups);
  for (const int group : keys.at(grouping.keys.tensor)) ++rows[group];
  return rows;
}

std::vector<int> Plan::block_groups(const Grouping& grouping) const {
  std::vector<int> groups;
  int group = 0;
  for (const int rows : loads(grouping)) groups.insert(groups.end(), ceil_div(rows, grouping.block_rows), group++);
  return groups;
}

std::vector<int64_t> Plan::streamed_bytes() const {
  const Bounds bounds = target.bounds();
  std::vector<int64_t> streamed;
  streamed.reserve(tasks.size());
  std::map<int, std::vector<int>> blocks_of;
  for (const Task& task : tasks) {
    int64_t sharers = grids[task.grid].stream_sharers;
    if (grids[task.grid].has_blocks()) {
      std::vector<int>& blocks = blocks_of[task.grid];
      if (blocks.empty()) blocks = block_groups(grids[task.grid].grouping);
      sharers = task.at[0] < std::ssize(blocks) ? std::ranges::count(blocks, blocks[task.at[0]]) : 0;
    }
    int64_t total = 0;
    for (const Access& access : grids[task.grid].accesses) {
      if (access.mode != AccessMode::kStream && access.mode != AccessMode::kUpdate) continue;
      const Tensor& tensor = graph.tensors[access.tensor];
      int64_t bytes = size_of(tensor.type) * (access.writes() ? 2 : 1);
      for (std::size_t dim = 0; dim < tensor.shape.size(); ++dim) {
        bytes *= access.region[dim].at(task.at, tensor.shape[dim].at(bounds)).size();
      }
      if (!tensor.format.is_plain()) bytes = bytes * tensor.format.slab_bytes() / abi::WeightFormat{}.slab_bytes();
      total += bytes;
    }
    streamed.push_back((sharers > 0 ? total / sharers : 0) + grids[task.grid].late_stream_bytes);
  }
  return streamed;
}

bool Plan::is_bound_by_latency() const {
  int64_t products = 0;
  int64_t bytes = 0;
  for (const Node& node : graph.nodes) {
    const auto* linear = std::get_if<Linear>(&node.op);
    if (linear == nullptr) continue;
    if (linear->input.width <= 768) return false;
    ++products;
    bytes += 2 * graph[linear->weight].shape[0].size * linear->input.width;
  }
  return graph.has_cache() && mode != LaunchMode::kGraph && bytes < products * target.workers * 128 * 1024;
}

int64_t Plan::floor_bytes() const {
  const std::vector<int64_t> streamed = streamed_bytes();
  return ranks.per_device() * std::reduce(streamed.begin(), streamed.end());
}

int64_t Plan::activation_bytes() const {
  return ranks.per_device() *
         (memory.exchange_bytes + memory.workspace_bytes + 2 * memory.mailbox_row_bytes * target.batch);
}

int64_t Plan::resident_bytes(const CacheSize& cache) const {
  const CacheLayout layout(pools_of(graph), kv_page_tokens, target.batch, cache);
  return ranks.per_device() * (memory.weight_bytes + layout.bytes);
}

int64_t Plan::device_bytes() const {
  return resident_bytes({.sequences = target.sequence_count(), .context = target.context, .state_copies = 2}) +
         activation_bytes();
}

}  // namespace megaloom
