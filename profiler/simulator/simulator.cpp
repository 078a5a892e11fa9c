#include "profiler/simulator/simulator.h"

#include <cmath>
#include <queue>
#include <utility>

#include "core/ir/resolve.h"
#include "profiler/simulator/simulated_queues.h"

namespace megaloom {
namespace {

class Simulation {
 public:
  Simulation(const Plan& plan, const Calibration& card, const Costs& costs)
      : plan_(resolve(plan)),
        card_(card),
        queues_(plan_),
        workers_(plan_.queues.size()),
        arrivals_(plan_.events.size()),
        ranks_(plan.ranks),
        memory_free_(ranks_.gpus()),
        link_free_(ranks_.gpus()) {
    for (const int64_t bytes : plan_.streamed_bytes()) {
      const Task& task = plan_.tasks[runs_.size()];
      const auto steers = [&](EventId event) { return holds_loader(task, event); };
      runs_.push_back({.bytes = bytes,
                       .unfired = static_cast<int>(task.waits.size()),
                       .unfired_for_loader = static_cast<int>(std::ranges::count_if(task.waits, steers))});
    }
    deal_out(costs);
  }

  std::vector<trace::Span> run() {
    for (int worker = 0; worker < std::ssize(workers_); ++worker) advance(worker);
    while (!agenda_.empty()) {
      const Happening next = agenda_.top();
      agenda_.pop();
      now_ = next.time;
      (this->*next.handle)(next.subject);
    }
    std::vector<trace::Span> spans;
    spans.reserve(runs_.size());
    for (std::uint32_t task = 0; task < runs_.size(); ++task) {
      if (runs_[task].worker >= 0) spans.push_back(runs_[task].to_span(task));
    }
    return spans;
  }

 private:
  struct Happening {
    double time;
    void (Simulation::*handle)(int);
    int subject;

    bool operator<(const Happening& other) const { return time > other.time; }
  };

  /// One task's progress.
  struct Run {
    int64_t bytes = 0;
    int unfired = 0;
    int unfired_for_loader = 0;
    TaskCosts costs;
    bool has_received = false;
    int worker = -1;
    double handed_over = 0;
    int64_t requested = 0;
    int64_t consumed = 0;
    double picked_up = -1;
    double inputs_ready = -1;
    double weights_ready = 0;
    double weight_wait = 0;
    double finished = 0;
    double load_start = 0;
    double stall_start = 0;
    double stall_end = 0;
    double load_end = 0;
    int64_t before_stall = 0;

    [[nodiscard]] trace::Span to_span(std::uint32_t task) const {
      const auto base = static_cast<trace::Time>(picked_up);
      const auto since = [base](double time) {
        return static_cast<std::int32_t>(static_cast<trace::Time>(time) - base);
      };
      const std::int32_t pages_at = std::max(since(weights_ready), since(inputs_ready));
      return {base,
              task,
              static_cast<std::uint32_t>(worker),
              since(inputs_ready),
              pages_at,
              since(finished),
              since(finished),
              std::min(static_cast<std::int32_t>(weight_wait), pages_at - since(inputs_ready)),
              since(load_start),
              since(std::max(stall_start, load_start)),
              since(std::max(stall_end, load_start)),
              since(load_end),
              bytes == 0 ? 0 : static_cast<float>(before_stall) / static_cast<float>(bytes)};
    }
  };

  struct Worker {
    std::vector<TaskId> tasks;  ///< that its loader has come to
    std::size_t loading = 0;    ///< the loader's place among them
    int in_flight = 0;
    int landed = 0;
    int occupied = 0;
    double ring_full_since = -1;
    std::size_t running = 0;  ///< the consumers' place
    bool busy = false;
    double free_since = 0;
  };

  void deal_out(const Costs& costs) {
    std::vector<std::vector<Run*>> working(plan_.grids.size());
    for (std::size_t id = 0; id < runs_.size(); ++id) {
      const Task& task = plan_.tasks[id];
      if (!plan_.grids[task.grid].is_idle(task.at)) working[task.grid].push_back(&runs_[id]);
    }
    for (std::size_t grid = 0; grid < working.size(); ++grid) {
      const auto& [tasks, hop] = costs.of(plan_.grids[grid].name);
      further_hops_.push_back(hop);
      for (std::size_t index = 0; index < working[grid].size(); ++index)
        working[grid][index]->costs = tasks[index * tasks.size() / working[grid].size()];
    }
  }

  /// Whether a task's loader cannot start before this event.
  [[nodiscard]] bool holds_loader(const Task& task, EventId event) const {
    if (plan_.grids[task.grid].has_blocks()) return !plan_.is_grouped(event);
    const TensorId payload = plan_.event_tensors[plan_.events[event].tensor].payload;
    return plan_.grids[task.grid].steers &&
           (plan_.lowering(event) == Lowering::kCounter || plan_.graph.tensors[payload].type == DType::kI32);
  }

  [[nodiscard]] double hop(EventId event) const {
    if (plan_.mode == LaunchMode::kGraph) return card_.kernel_hop;
    return plan_.lowering(event) == Lowering::kInData ? card_.in_data_hop : card_.counter_hop;
  }

  /// The tokens that a product's weights are multiplied by, on average.
  [[nodiscard]] double columns_of(TaskId task) const {
    const TaskGrid& grid = plan_.grids[plan_.tasks[task].grid];
    if (grid.usual_tokens > 0) return static_cast<double>(grid.usual_tokens);
    const int64_t rows = plan_.target.batch * grid.grouping.slots;
    return static_cast<double>(grid.has_blocks() ? ceil_div(rows, grid.grouping.groups) : plan_.target.batch);
  }

  /// The work on a byte that a task streams, over that on a byte of bfloat16: there are more values in it.
  [[nodiscard]] double widening_of(const TaskGrid& grid) const {
    double most = 1;
    for (const Access& access : grid.accesses) {
      const Tensor& tensor = plan_.graph.tensors[access.tensor];
      most = std::max(most, tensor.type == DType::kFp8 ? 2 : 16.0 / tensor.format.bits());
    }
    return most;
  }

  /// A task's work beyond that of one token, in units of staging one more for a product of the mma family.
  [[nodiscard]] double further_tokens(TaskId task) const {
    constexpr double kTurn = 6;           // a tile run again, for another token or head
    constexpr double kWideColumn = 0.08;  // storing a token's results
    const TaskGrid& grid = plan_.grids[plan_.tasks[task].grid];
    if (grid.shape.front().symbol == kTokens || grid.turns > 1)
      return kTurn * static_cast<double>(grid.shape.front().divisor * grid.turns - 1);
    if (const auto* chunks = std::get_if<ChunkAttention>(&plan_.graph.nodes[plan_.tasks[task].grid].op)) {
      return kTurn * static_cast<double>(
                         ceil_div(plan_.target.sequence_count() * chunks->attention.kv_heads(), grid.shape[0].size));
    }
    if (grid.tile.name == WideLinear::kName) return kWideColumn * std::min(columns_of(task), 256.0);
    return grid.tile.name == Linear::kName ? columns_of(task) - 1 : 0;
  }

  void advance(int index) {
    load(index);
    consume(index);
  }

  bool take_task(int index) {
    Worker& worker = workers_[index];
    const std::optional<TaskId> task = queues_.next(index, worker.tasks.size() - worker.running);
    if (!task) return false;
    worker.tasks.push_back(*task);
    Run& run = runs_[*task];
    run.worker = index;
    run.load_start = run.handed_over = now_ + (plan_.ready_queue_of(*task) >= 0 ? card_.claim : 0);
    if (run.handed_over > now_) agenda_.push({run.handed_over, &Simulation::advance, index});
    return true;
  }

  void load(int index) {
    Worker& worker = workers_[index];
    while (worker.loading < worker.tasks.size() || take_task(index)) {
      Run& run = runs_[worker.tasks[worker.loading]];
      if (now_ < run.handed_over || run.unfired_for_loader > 0) return;
      if (run.requested == run.bytes) {
        run.load_end = now_;
        ++worker.loading;
        continue;
      }
      if (worker.in_flight == plan_.shared.pages_in_flight) return;
      if (worker.occupied == plan_.shared.ring_pages) {
        if (worker.ring_full_since < 0) worker.ring_full_since = now_;
        return;
      }
      if (const double since = std::exchange(worker.ring_full_since, -1);
          since >= 0 && now_ - since > run.stall_end - run.stall_start) {
        std::tie(run.stall_start, run.stall_end, run.before_stall) = std::tuple(since, now_, run.requested);
      }
      const int64_t bytes = std::min(run.bytes - run.requested, plan_.shared.page_bytes);
      run.requested += bytes;
      ++worker.in_flight;
      ++worker.occupied;
      double& memory_free = memory_free_[gpu_of(index)];
      memory_free = std::max(memory_free, now_) + static_cast<double>(bytes) / card_.bytes_per_ns;
      agenda_.push({memory_free + card_.copy_latency, &Simulation::page_landed, index});
    }
  }

  void consume(int index) {
    Worker& worker = workers_[index];
    if (worker.busy || worker.running == worker.tasks.size()) return;
    const TaskId task = worker.tasks[worker.running];
    Run& run = runs_[task];
    if (now_ < run.handed_over) return;
    if (run.picked_up < 0) {
      run.picked_up = now_;
      arrive(task, true);
    }
    if (run.unfired > 0) return;
    if (!std::exchange(run.has_received, true) && run.costs.receive > 0) return pause(index, run.costs.receive);
    if (run.inputs_ready < 0) worker.free_since = run.inputs_ready = now_;
    const TaskGrid& grid = plan_.grids[plan_.tasks[task].grid];
    const bool attends =
        grid.tile.name == Attention::kName ? run.bytes > 0 : grid.tile.name.ends_with(Attention::kName);
    const int64_t bytes = std::min(run.bytes - run.consumed, plan_.shared.page_bytes);
    if (bytes == 0) {
      if (grid.is_idle(plan_.tasks[task].at)) return work(index, 0, &Simulation::task_done);
      if (grid.sent_bytes > 0) return work(index, send(task, index) - now_, &Simulation::task_done);
      return work(index, card_.task_token * further_tokens(task) + (attends ? card_.attention_task : card_.task),
                  &Simulation::task_done);
    }
    if (worker.landed == 0) return;
    if (now_ > worker.free_since) {
      run.weight_wait += now_ - worker.free_since;
      run.weights_ready = now_;
    }
    --worker.landed;
    run.consumed += bytes;
    const double ns_per_kb =
        widening_of(grid) *
        (attends ? card_.cache_ns_per_kb : std::max(card_.weight_ns_per_kb, card_.token_ns_per_kb * columns_of(task)));
    work(index, card_.page + static_cast<double>(bytes) / 1024 * ns_per_kb, &Simulation::page_consumed);
  }

  void work(int index, double ns, void (Simulation::*then)(int)) {
    Worker& worker = workers_[index];
    worker.busy = true;
    agenda_.push({now_ + ns * runs_[worker.tasks[worker.running]].costs.work, then, index});
  }

  void pause(int index, double ns) {
    workers_[index].busy = true;
    agenda_.push({now_ + ns, &Simulation::resume, index});
  }

  void resume(int index) {
    workers_[index].busy = false;
    advance(index);
  }

  [[nodiscard]] int gpu_of(int worker) const { return worker * ranks_.gpus() / static_cast<int>(workers_.size()); }

  /// Returns when the last byte has landed, which a counter's release waits for.
  double send(TaskId id, int worker) {
    constexpr double kBytesInFlight = 32 * 1024;  // of one SM, for each trip to memory
    const Task& task = plan_.tasks[id];
    const TaskGrid& grid = plan_.grids[task.grid];
    const auto bytes =
        static_cast<double>(grid.sent_bytes * grid.accesses[0].region[0].at(task.at, plan_.target.batch).size());
    const double copied = now_ + card_.task + (std::ceil(bytes / kBytesInFlight) - 1) * card_.copy_latency;
    if (ranks_.gpus() == 1 || task.at[0] == gpu_of(worker)) return copied;
    double& link_free = link_free_[gpu_of(worker)];
    link_free = std::max(link_free, now_) + bytes / card_.link.bytes_per_ns;
    return std::max(copied, link_free) + card_.link.latency;
  }

  void page_landed(int index) {
    --workers_[index].in_flight;
    ++workers_[index].landed;
    advance(index);
  }

  void page_consumed(int index) {
    Worker& worker = workers_[index];
    --worker.occupied;
    worker.busy = false;
    worker.free_since = now_;
    advance(index);
  }

  void task_done(int index) {
    Worker& worker = workers_[index];
    const TaskId task = worker.tasks[worker.running++];
    runs_[task].finished = now_;
    for (const EventId event : plan_.tasks[task].notifies) {
      if (++arrivals_[event] != plan_.events[event].count) continue;
      agenda_.push(
          {now_ + std::max(hop(event) + further_hops_[plan_.tasks[task].grid], 0.0), &Simulation::fired, event});
    }
    arrive(task, false);
    if (runs_[task].costs.release == 0) return resume(index);
    pause(index, runs_[task].costs.release);
    load(index);
  }

  void fired(int event) {
    for (const Interval& range : plan_.events[event].consumers) {
      for (int64_t task = range.begin; task < range.end; ++task) {
        Run& run = runs_[task];
        const bool frees_loader = holds_loader(plan_.tasks[task], event) && --run.unfired_for_loader == 0;
        if (frees_loader) run.load_start = std::max(run.load_start, now_);
        if ((--run.unfired == 0 || frees_loader) && run.worker >= 0) advance(run.worker);
      }
    }
  }

  void arrive(TaskId task, bool at_start) {
    for (const GateId gate : queues_.arrive(task, at_start))
      agenda_.push({now_ + card_.counter_hop, &Simulation::pushed, gate});
  }

  void pushed(int gate) {
    for (const int worker : queues_.push(gate)) advance(worker);
  }

  Plan plan_;
  const Calibration& card_;
  std::vector<double> further_hops_;  ///< by grid
  SimulatedQueues queues_;
  std::vector<Run> runs_;
  std::vector<Worker> workers_;
  std::vector<int> arrivals_;
  std::priority_queue<Happening> agenda_;
  Ranks ranks_;
  std::vector<double> memory_free_;  ///< by GPU
  std::vector<double> link_free_;
  double now_ = 0;
};

}  // namespace

std::vector<trace::Span> simulate(const Plan& plan, const Calibration& card, const Costs& costs) {
  return Simulation(plan, card, costs).run();
}

double predict(const Plan& plan, const Calibration& card) {
  return (card.launch + static_cast<double>(std::ranges::max(simulate(plan, card), {}, &trace::Span::end).end())) / 1e3;
}

}  // namespace megaloom
