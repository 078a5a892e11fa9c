#include "core/ir/unroll.h"

#include <fmt/core.h>

namespace megaloom {
namespace {

class Unroller {
 public:
  explicit Unroller(const Plan& plan)
      : plan_(plan),
        ranks_(plan.ranks.count()),
        all_{
            .target = plan.target, .knobs = plan.knobs, .mode = plan.mode, .tiles = plan.tiles, .shared = plan.shared} {
  }

  Plan unroll() && {
    for (int rank = 0; rank < ranks_; ++rank) add_tensors(rank);
    for (int grid = 0; grid < std::ssize(plan_.grids); ++grid) add_grids(grid);
    for (int rank = 0; rank < ranks_; ++rank) add_events(rank);
    for (const Task& task : plan_.tasks) {
      for (int rank = 0; rank < ranks_; ++rank) add_task(task, rank);
    }
    for (int rank = 0; rank < ranks_; ++rank) {
      for (const std::vector<TaskId>& queue : plan_.queues) {
        for (TaskId& task : all_.queues.emplace_back(queue)) task = task * ranks_ + rank;
      }
    }
    return std::move(all_);
  }

 private:
  static std::string named(const std::string& name, int rank) { return fmt::format("rank{}/{}", rank, name); }

  [[nodiscard]] TensorId on(TensorId tensor, int rank) const {
    return tensor < 0 ? tensor : tensor + rank * static_cast<int>(plan_.graph.tensors.size());
  }
  [[nodiscard]] Grouping on(Grouping grouping, int rank) const {
    for (View* view : {&grouping.keys, &grouping.table}) view->tensor = on(view->tensor, rank);
    return grouping;
  }

  /// A grid that sends becomes one for each pair of ranks, since each pair has its own tensors.
  [[nodiscard]] int destinations(int grid) const { return plan_.grids[grid].sent_bytes > 0 ? ranks_ : 1; }
  [[nodiscard]] int grid_of(int grid, int rank, int destination) const {
    return first_grids_[grid] + rank * destinations(grid) + destination;
  }

  void add_tensors(int rank) {
    const MemoryLayout& own = plan_.memory;
    MemoryLayout& all = all_.memory;
    for (std::size_t id = 0; id < plan_.graph.tensors.size(); ++id) {
      all_.graph.tensors.emplace_back(plan_.graph.tensors[id]).name = named(plan_.graph.tensors[id].name, rank);
      Placement& place = all.tensors.emplace_back(own.tensors[id]);
      if (place.space == Space::kExchange) place.offset += all.exchange_bytes;
      if (place.space == Space::kWorkspace) place.offset += all.workspace_bytes;
      if (place.space == Space::kMailbox) place.offset += all.mailbox_row_bytes;
    }
    all.exchange_bytes += own.exchange_bytes;
    all.workspace_bytes += own.workspace_bytes;
    all.mailbox_row_bytes += own.mailbox_row_bytes;
    for (const auto& [tensor, keys] : plan_.keys) all_.keys[on(tensor, rank)] = keys;
  }

  void add_grids(int index) {
    first_grids_.push_back(static_cast<int>(all_.grids.size()));
    for (int rank = 0; rank < ranks_; ++rank) {
      for (int destination = 0; destination < destinations(index); ++destination) {
        all_.graph.nodes.push_back(plan_.graph.nodes[index]);
        TaskGrid& grid = all_.grids.emplace_back(plan_.grids[index]);
        grid.name = named(grid.name, rank) + (grid.sent_bytes > 0 ? fmt::format("->rank{}", destination) : "");
        grid.grouping = on(grid.grouping, rank);
        for (Access& access : grid.accesses) {
          const bool is_remote = grid.sent_bytes > 0 && access.writes();
          access.tensor = on(access.tensor, is_remote ? destination : rank);
          if (is_remote) access.region[1].offset += (rank - destination) * access.region[1].length;
        }
      }
    }
  }

  void add_events(int rank) {
    for (const Event& event : plan_.events)
      all_.events.push_back({event.tensor + static_cast<int>(all_.event_tensors.size()), event.index, event.count});
    for (const EventTensor& own : plan_.event_tensors) {
      EventTensor& events = all_.event_tensors.emplace_back(own);
      events.name = named(own.name, rank);
      events.payload = on(own.payload, rank);
      events.grouping = on(own.grouping, rank);
      events.ranks = 1;
      events.notifiers = events.waiters = {};
      for (const Edge& edge : own.notifiers) {
        const bool sends = destinations(edge.grid) > 1;
        for (int sender = 0; sender < destinations(edge.grid); ++sender)
          events.notifiers.push_back(
              {sends ? grid_of(edge.grid, sender, rank) : grid_of(edge.grid, rank, 0), edge.region});
      }
      for (const Edge& edge : own.waiters) {
        for (int destination = 0; destination < destinations(edge.grid); ++destination)
          events.waiters.push_back({grid_of(edge.grid, rank, destination), edge.region});
      }
    }
  }

  void add_task(Task task, int rank) {
    const bool sends = destinations(task.grid) > 1;
    const auto events = static_cast<int>(plan_.events.size());
    task.grid = grid_of(task.grid, rank, sends ? task.at[0] : 0);
    for (EventId& event : task.notifies) event += events * (sends ? task.at[0] : rank);
    for (EventId& event : task.waits) {
      event += events * rank;
      all_.events[event].add_consumer(static_cast<TaskId>(all_.tasks.size()));
    }
    all_.tasks.push_back(std::move(task));
  }

  const Plan& plan_;
  int ranks_;
  Plan all_;
  std::vector<int> first_grids_;
};

}  // namespace

Plan unroll_ranks(Plan plan) { return plan.ranks.count() == 1 ? std::move(plan) : Unroller(plan).unroll(); }

}  // namespace megaloom
