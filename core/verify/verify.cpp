#include "core/verify/verify.h"

#include <fmt/core.h>

#include <set>

#include "core/ir/print.h"
#include "core/ir/unroll.h"
#include "core/verify/happens_before.h"

namespace megaloom {
namespace {

constexpr std::size_t kMaxRank = 4;

/// What one task touches of one tensor.
struct Touch {
  TaskId task = 0;
  std::array<Interval, kMaxRank> box;
  bool scattered = false;  ///< somewhere in the box, and its grid's other tasks in the rest
  bool gathered = false;   ///< only its own group's rows of the box

  [[nodiscard]] int64_t overlap(const Touch& other) const {
    int64_t volume = 1;
    for (std::size_t dim = 0; dim < kMaxRank && volume > 0; ++dim) volume *= (box[dim] & other.box[dim]).size();
    return volume;
  }
};

struct Touches {
  std::vector<Touch> reads;
  std::vector<Touch> writes;
};

class RaceChecker {
 public:
  explicit RaceChecker(const Plan& plan)
      : plan_(plan),
        bounds_(plan.target.bounds()),
        order_(plan),
        touches_(plan.graph.tensors.size()),
        waiters_(plan.events.size()),
        awaited_by_(plan.events.size(), -1) {}

  void check() {
    for (TaskId task = 0; task < std::ssize(plan_.tasks); ++task) collect(task);
    for (const TaskGrid& grid : plan_.grids) check_grouping(grid);
    for (TensorId tensor = 0; tensor < std::ssize(touches_); ++tensor) {
      check_writes(tensor);
      for (const Touch& read : touches_[tensor].reads) check_read(tensor, read);
    }
    check_sharing(Space::kWorkspace, plan_.memory.workspace_bytes);
    check_sharing(Space::kExchange, plan_.memory.exchange_bytes);
    // A step poisons exactly this much of each row of the idle set, and the launch boundary orders it.
    check_sharing(Space::kMailbox, plan_.memory.mailbox_row_bytes);
  }

 private:
  [[nodiscard]] const Tensor& tensor_of(TensorId tensor) const { return plan_.graph.tensors[tensor]; }
  [[nodiscard]] bool is_polled(TensorId tensor) const { return plan_.memory.tensors[tensor].space == Space::kMailbox; }

  [[noreturn]] void fail(TaskId task, const char* verb, TensorId tensor, const std::string& why) const {
    throw Flaw(fmt::format("{} {} {}{}", task_name(plan_, task), verb, tensor_of(tensor).name, why));
  }

  [[nodiscard]] Touch touch(TaskId task, TensorId tensor, const Region& region) const {
    Touch result{task};
    result.box.fill({0, 1});
    for (std::size_t dim = 0; dim < region.size(); ++dim) {
      result.box.at(dim) = region[dim].at(plan_.tasks[task].at, tensor_of(tensor).shape[dim].at(bounds_));
    }
    return result;
  }

  void collect(TaskId task) {
    for (const EventId event : plan_.tasks[task].waits) {
      if (plan_.is_grouped(event)) waiters_[event].push_back(task);
    }
    for (const auto& [mode, id, region] : plan_.grids[plan_.tasks[task].grid].accesses) {
      const Tensor& tensor = tensor_of(id);
      const bool given = tensor.is_fixed() || tensor.kind == TensorKind::kInput;
      const bool cache = tensor.kind == TensorKind::kCache;
      if (plan_.memory.tensors[id].space == Space::kNone) fail(task, "uses", id, ", which has no place");
      if (tensor.is_state() || mode == AccessMode::kUpdate) {
        // No event orders its reads, so each part has one task, which both reads and writes it.
        if (!tensor.is_state()) fail(task, "updates", id, ", which is no state");
        if (mode != AccessMode::kUpdate && mode != AccessMode::kScatter)
          fail(task, "uses", id, ", a state that only the task that updates it may touch");
        touches_[id].writes.emplace_back(touch(task, id, region)).scattered = mode == AccessMode::kScatter;
      } else if (mode == AccessMode::kStream) {
        if (!given && !cache) fail(task, "streams", id, ", which this step computes");
      } else if (mode == AccessMode::kRead || mode == AccessMode::kGather) {
        if (!given) touches_[id].reads.emplace_back(touch(task, id, region)).gathered = mode == AccessMode::kGather;
      } else {
        if (given || cache != (mode == AccessMode::kAppend)) fail(task, "overwrites", id, ", which outlives the step");
        touches_[id].writes.push_back(touch(task, id, region));
        touches_[id].writes.back().scattered = mode == AccessMode::kScatter;
      }
    }
  }

  [[nodiscard]] bool same_scatter(const Touch& a, const Touch& b) const {
    return a.scattered && b.scattered && plan_.tasks[a.task].grid == plan_.tasks[b.task].grid;
  }

  void check_writes(TensorId id) const {
    const Tensor& tensor = tensor_of(id);
    const std::vector<Touch>& writes = touches_[id].writes;
    int64_t written = 0;
    for (std::size_t i = 0; i < writes.size(); ++i) {
      if (i > 0 && same_scatter(writes[i - 1], writes[i])) continue;
      written += writes[i].overlap(writes[i]);
      // Polling judges a whole word by its poison, so a word needs a single writer.
      if (is_polled(id) && writes[i].box[tensor.shape.size() - 1].begin * size_of(tensor.type) % 4 != 0) {
        fail(writes[i].task, "writes half a word of", id, "");
      }
      for (std::size_t j = 0; j < i; ++j) {
        if (writes[i].overlap(writes[j]) == 0) continue;
        fail(writes[i].task, "writes a part of", id, " that " + task_name(plan_, writes[j].task) + " writes too");
      }
    }
    if (tensor.kind == TensorKind::kActivation || tensor.kind == TensorKind::kInput || tensor.is_fixed()) return;
    const Touch whole = touch(0, id, Region(tensor.shape.size()));
    if (written != whole.overlap(whole)) throw Flaw("a part of " + tensor.name + " is never written");
  }

  /// Edges and tiles steer by a grouping's table and keys, so its grids must make them, or read them after a counter.
  void check_grouping(const TaskGrid& grid) const {
    const auto steers_by = [&](const View& view) {
      const auto touches_it = [&](const Access& access) {
        return access.tensor == view.tensor && (access.mode == AccessMode::kRead || grid.group_use == GroupUse::kMakes);
      };
      return !is_polled(view.tensor) && std::ranges::any_of(grid.accesses, touches_it);
    };
    const bool needs_table = grid.has_blocks() || grid.group_use == GroupUse::kLists;
    const bool needs_keys = grid.grouping && !grid.has_blocks();
    if ((needs_table && !steers_by(grid.grouping.table)) || (needs_keys && !steers_by(grid.grouping.keys))) {
      throw Flaw(grid.name + " may use its grouping before it is written");
    }
  }

  /// Whether waiting on an event that adds nothing to the clocks still gets a read the writes that it needs.
  [[nodiscard]] bool publishes(const EventTensor& events, TensorId tensor, const Touch& read) const {
    const int grid = plan_.tasks[read.task].grid;
    const TaskGrid& reader = plan_.grids[grid];
    if (events.payload != tensor) return false;
    if (events.lowering == Lowering::kInData) return is_polled(tensor) && reader.polls;
    if (!events.grouping || events.grouping != reader.grouping) return false;
    if (events.grouping != plan_.grids[events.notifiers.front().grid].grouping) return false;
    if (reader.has_blocks()) return read.gathered;
    // The device looks up the keys of the task's own tokens.
    const Interval listed = Span::along(0, reader.shape[0].divisor).at(plan_.tasks[read.task].at, plan_.target.batch);
    return reader.shape[0].symbol == kTokens && (listed & read.box[0]).size() == read.box[0].size();
  }

  void check_read(TensorId tensor, const Touch& read) {
    for (const EventId event : plan_.tasks[read.task].waits) awaited_by_[event] = read.task;
    const auto delivers = [&](EventId event) {
      return awaited_by_[event] == read.task &&
             publishes(plan_.event_tensors[plan_.events[event].tensor], tensor, read);
    };
    int64_t covered = 0;
    for (const Touch& write : touches_[tensor].writes) {
      const int64_t overlap = read.overlap(write);
      if (&write == touches_[tensor].writes.data() || !same_scatter(*(&write - 1), write)) covered += overlap;
      if (overlap == 0 || order_.ordered(write.task, read.task)) continue;
      if (std::ranges::any_of(plan_.tasks[write.task].notifies, delivers)) continue;
      fail(read.task, "may read", tensor, " before " + task_name(plan_, write.task) + " has written it");
    }
    if (covered != read.overlap(read)) fail(read.task, "reads a part of", tensor, " that nothing writes");
  }

  [[nodiscard]] Interval bytes_of(TensorId tensor) const {
    const Placement& placement = plan_.memory.tensors[tensor];
    const int64_t later_rows = is_polled(tensor) ? 0 : (tensor_of(tensor).rows(bounds_) - 1) * placement.row_stride;
    return {placement.offset, placement.offset + later_rows + tensor_of(tensor).row_bytes()};
  }

  /// Tasks by whose end every use of a tensor has ended. Every group is awaited by someone, so a task of a block ends
  /// before the last of those that wait on its events.
  [[nodiscard]] std::set<TaskId> last_users(TensorId tensor) const {
    std::set<TaskId> users;
    for (const auto* uses : {&touches_[tensor].reads, &touches_[tensor].writes}) {
      for (const Touch& use : *uses) users.insert(use.task);
    }
    std::set<EventId> followed;
    for (auto user = users.begin(); user != users.end();) {
      const std::vector<EventId>& notifies = plan_.tasks[*user].notifies;
      const auto event = std::ranges::find_if(
          notifies, [&](EventId one) { return plan_.is_grouped(one) && plan_.lowering(one) == Lowering::kCounter; });
      if (event == notifies.end() || plan_.grids[plan_.tasks[*user].grid].grouping.table.tensor == tensor ||
          waiters_[*event].empty()) {
        ++user;
        continue;
      }
      if (followed.insert(*event).second) users.insert(waiters_[*event].begin(), waiters_[*event].end());
      user = users.erase(user);
    }
    return users;
  }

  /// Whether every use of `first` happens before every write of `second`.
  [[nodiscard]] bool retires_before(TensorId first, TensorId second) const {
    return std::ranges::all_of(last_users(first), [&](TaskId user) {
      return std::ranges::all_of(touches_[second].writes,
                                 [&](const Touch& write) { return order_.ordered(user, write.task); });
    });
  }

  void check_sharing(Space space, int64_t capacity) const {
    std::vector<TensorId> tenants;
    for (TensorId tensor = 0; tensor < std::ssize(touches_); ++tensor) {
      if (plan_.memory.tensors[tensor].space == space) tenants.push_back(tensor);
    }
    std::ranges::stable_sort(tenants, {}, [this](TensorId tensor) {
      return touches_[tensor].writes.empty() ? -1 : touches_[tensor].writes.front().task;
    });
    // Order is transitive, so a tenant need only follow the latest one of each byte.
    std::map<int64_t, TensorId> latest = {{0, -1}};
    for (const TensorId tensor : tenants) {
      const Interval bytes = bytes_of(tensor);
      if (bytes.begin < 0 || bytes.end > capacity) throw Flaw(tensor_of(tensor).name + " lies outside its buffer");
      const auto cut = [&](int64_t at) { return latest.emplace(at, std::prev(latest.upper_bound(at))->second).first; };
      const auto end = cut(bytes.end);
      const auto begin = cut(bytes.begin);
      for (auto piece = begin; piece != end; ++piece) {
        const TensorId other = piece->second;
        if (other < 0 || (space == Space::kWorkspace && retires_before(other, tensor))) continue;
        throw Flaw(
            fmt::format("{} may overwrite {} while it is in use", tensor_of(tensor).name, tensor_of(other).name));
      }
      latest.erase(std::next(begin), end);
      begin->second = tensor;
    }
  }

  const Plan& plan_;
  Bounds bounds_;
  HappensBefore order_;
  std::vector<Touches> touches_;
  std::vector<std::vector<TaskId>> waiters_;  ///< of the events of groups
  std::vector<TaskId> awaited_by_;            ///< marks the events of the task whose read is being checked
};

}  // namespace

std::optional<std::string> find_flaw(const Plan& plan) {
  if (plan.ranks.count() > 1) return find_flaw(unroll_ranks(plan));
  if (plan.shared.bytes() > plan.target.arch.shared_bytes) return "the ring and the tiles exceed shared memory";
  try {
    RaceChecker(plan).check();
    check_claims(plan);
  } catch (const Flaw& flaw) {
    return flaw.what();
  }
  return std::nullopt;
}

}  // namespace megaloom
