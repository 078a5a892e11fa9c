#include "core/ir/plan.h"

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

std::vector<int64_t> Plan::streamed_bytes() const {
  const Bounds bounds = target.bounds();
  std::vector<int64_t> streamed;
  streamed.reserve(tasks.size());
  for (const Task& task : tasks) {
    int64_t total = 0;
    for (const Access& access : grids[task.grid].accesses) {
      if (access.mode != AccessMode::kStream) continue;
      const Tensor& tensor = graph.tensors[access.tensor];
      int64_t bytes = size_of(tensor.type);
      for (std::size_t dim = 0; dim < tensor.shape.size(); ++dim) {
        bytes *= access.region[dim].at(task.at, tensor.shape[dim].at(bounds)).size();
      }
      total += bytes;
    }
    streamed.push_back(total / grids[task.grid].stream_sharers + grids[task.grid].late_stream_bytes);
  }
  return streamed;
}

int64_t Plan::floor_bytes() const {
  const std::vector<int64_t> streamed = streamed_bytes();
  return std::reduce(streamed.begin(), streamed.end());
}

int64_t Plan::activation_bytes() const {
  return memory.exchange_bytes + memory.workspace_bytes + 2 * memory.mailbox_row_bytes * target.batch;
}

int64_t Plan::device_bytes() const {
  const int64_t cache_tokens = target.sequence_count() * round_up(target.context, kv_page_tokens);
  return memory.weight_bytes + cache_tokens * memory.cache_bytes_per_token + activation_bytes();
}

}  // namespace megaloom
