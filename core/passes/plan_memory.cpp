#include "core/passes/plan_memory.h"

#include <set>
#include <utility>

#include "core/passes/precedence.h"

namespace megaloom {
namespace {

constexpr int64_t kCacheLine = 128;

int64_t take(int64_t& used, int64_t bytes) { return std::exchange(used, used + round_up(bytes, kCacheLine)); }

/// Places activations, in the order that they are written, each in the first gap that is free by then.
class Workspace {
 public:
  explicit Workspace(const Plan& plan)
      : precedence_(static_cast<int>(plan.grids.size()), plan.event_tensors),
        users_(plan.graph.tensors.size()),
        witnesses_(plan.grids.size()) {
    for (int grid = 0; grid < std::ssize(plan.grids); ++grid) {
      for (const Access& access : plan.grids[grid].accesses) users_[access.tensor].push_back(grid);
    }
    for (const Task& task : plan.tasks) witnesses_[task.grid].insert(witness_of(plan, task));
  }

  /// Another rank may write at any time, so what `is_sent` shares with nothing.
  Interval place(TensorId tensor, int writer, int64_t bytes, bool is_sent) {
    Interval gap = {0, round_up(bytes, kCacheLine)};
    for (const auto& [taken, tenant] : tenants_) {
      const bool gone =
          !is_sent && std::ranges::all_of(users_[tenant], [&](int user) { return ends_before(user, writer); });
      if (!gone && (gap & taken).size() > 0) gap = {taken.end, taken.end + gap.size()};
    }
    const auto next = std::ranges::upper_bound(tenants_, gap.begin, {}, [](const Tenant& t) { return t.bytes.begin; });
    tenants_.insert(next, {gap, tensor});
    return gap;
  }

 private:
  struct Tenant {
    Interval bytes;
    TensorId tensor;
  };

  /// A grid that cannot finish before this task does.
  static int witness_of(const Plan& plan, const Task& task) {
    if (plan.grids[task.grid].sent_bytes > 0) return task.grid;
    for (const EventId event : task.notifies) {
      const std::vector<Interval>& consumers = plan.events[event].consumers;
      if (plan.lowering(event) == Lowering::kCounter && !consumers.empty()) return plan.tasks[consumers[0].begin].grid;
    }
    return task.grid;
  }

  [[nodiscard]] bool ends_before(int grid, int later) const {
    if (grid >= later) return false;
    const auto ends_first = [&](int witness) { return witness != grid && ends_before(witness, later); };
    return precedence_.precedes(grid, later) || std::ranges::all_of(witnesses_[grid], ends_first);
  }

  Precedence precedence_;
  std::vector<std::vector<int>> users_;
  std::vector<std::set<int>> witnesses_;
  std::vector<Tenant> tenants_;  ///< by first byte
};

}  // namespace

MemoryLayout plan_memory(const Plan& plan) {
  const Graph& graph = plan.graph;
  MemoryLayout layout{.tensors = std::vector<Placement>(graph.tensors.size())};
  const std::vector<bool> used = graph.used_tensors();
  std::vector<bool> polled(graph.tensors.size());
  for (const EventTensor& events : plan.event_tensors) {
    if (events.lowering == Lowering::kInData) polled[events.payload] = true;
  }

  std::set<TensorId> poisoned_by_reader;
  for (const Node& node : graph.nodes) {
    const auto* attention = std::get_if<Attention>(&node.op);
    if (attention != nullptr && attention->parts && polled[attention->parts.tensor])
      poisoned_by_reader.insert(attention->parts.tensor);
    const auto* sample = std::get_if<Sample>(&node.op);
    if (sample != nullptr && polled[sample->digests.tensor]) poisoned_by_reader.insert(sample->digests.tensor);
  }

  for (TensorId id = 0; id < std::ssize(graph.tensors); ++id) {
    const Tensor& tensor = graph.tensors[id];
    Placement& placement = layout.tensors[id];
    if (tensor.kind == TensorKind::kInput || tensor.kind == TensorKind::kOutput || tensor.kind == TensorKind::kTable) {
      const int64_t bytes = tensor.row_bytes() * tensor.rows(plan.target.bounds());
      placement = {Space::kExchange, take(layout.exchange_bytes, bytes), tensor.row_bytes()};
    } else if (used[id] && tensor.is_fixed()) {
      placement = {Space::kWeights, take(layout.weight_bytes, tensor.packed_bytes())};
    } else if (tensor.kind == TensorKind::kCache) {
      placement = {Space::kCache};
      if (!tensor.is_state()) layout.cache_bytes_per_token += tensor.row_bytes();
    } else if (polled[id] && !poisoned_by_reader.contains(id)) {
      placement = {Space::kMailbox, take(layout.mailbox_row_bytes, tensor.row_bytes())};
    }
  }

  layout.mailbox_swept_bytes = layout.mailbox_row_bytes;
  for (const TensorId id : poisoned_by_reader)
    layout.tensors[id] = {Space::kMailbox, take(layout.mailbox_row_bytes, graph.tensors[id].row_bytes())};

  Workspace workspace(plan);
  for (int writer = 0; writer < std::ssize(graph.nodes); ++writer) {
    for (const View& output : graph.nodes[writer].outputs()) {
      Placement& placement = layout.tensors[output.tensor];
      if (placement.space == Space::kMailbox) placement.row_stride = layout.mailbox_row_bytes;
      if (placement.space != Space::kNone) continue;
      const int64_t row_bytes = graph[output].row_bytes();
      const Interval bytes =
          workspace.place(output.tensor, writer, row_bytes * graph[output].rows(plan.target.bounds()),
                          plan.grids[writer].sent_bytes > 0);
      placement = {Space::kWorkspace, bytes.begin, row_bytes};
      layout.workspace_bytes = std::max(layout.workspace_bytes, bytes.end);
    }
  }
  return layout;
}

}  // namespace megaloom
