#include "profiler/simulator/simulator.h"

#include <cmath>
#include <numeric>
#include <queue>
#include <random>
#include <set>
#include <utility>

#include "core/ir/resolve.h"
#include "manifest/hash.h"
#include "profiler/simulator/demands.h"
#include "profiler/simulator/simulated_memory.h"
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
        link_free_(ranks_.gpus()) {
    const std::vector<int64_t> streamed = plan_.streamed_bytes();
    memories_.assign(ranks_.gpus(),
                     SimulatedMemory(card, std::reduce(streamed.begin(), streamed.end()) / ranks_.gpus()));
    runs_.reserve(streamed.size());
    for (const Task& task : plan_.tasks) {
      Run& run = runs_.emplace_back();
      run.bytes = streamed[runs_.size() - 1];
      for (const EventId event : task.waits) {
        ++(is_late(task, event) ? run.unfired_for_end : run.unfired);
        run.unfired_for_loader += holds_loader(task, event) ? 1 : 0;
      }
    }
    time_tasks(demands_of(plan_, streamed), costs);
  }

  std::vector<trace::Span> run() {
    // The consumers begin by clearing the next step's mailbox, while the loaders already stream.
    const double swept_kb = static_cast<double>(plan_.memory.mailbox_swept_bytes * plan_.target.batch) / 1024;
    now_ = card_.start;
    for (int worker = 0; worker < std::ssize(workers_); ++worker) {
      pause(worker, card_.swept_kb * swept_kb / plan_.target.workers);
      load(worker);
    }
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
    int64_t stage_bytes = 1;
    int most_in_flight = 0;
    int unfired = 0;
    int unfired_for_loader = 0;
    int unfired_for_end = 0;
    // What its phases take.
    double setup = 0;
    double receive = 0;
    double begin = 0;
    double stream = 0;
    double finish = 0;
    double release = 0;
    double traffic_kb = 0;
    std::minstd_rand dice;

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
    double signalled = 0;
    double load_start = 0;
    double stall_start = 0;
    double stall_end = 0;
    double load_end = 0;
    int64_t before_stall = 0;

    /// Of its next copy: exponential with a mean of 1, and the same in every run. It makes the stragglers.
    double bad_luck() { return -std::log(static_cast<double>(dice()) / std::minstd_rand::max()); }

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
              since(signalled),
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
    double last_landing = 0;
    std::set<std::string_view> roles;  ///< whose code it has run
    std::size_t running = 0;           ///< the consumers' place
    bool busy = false;
    double free_since = 0;
  };

  void time_tasks(const std::vector<Demands>& demands, const Costs& costs) {
    std::vector<std::vector<Run*>> working(plan_.grids.size());
    for (std::size_t id = 0; id < runs_.size(); ++id) {
      const Task& task = plan_.tasks[id];
      if (!plan_.grids[task.grid].is_idle(task.at)) working[task.grid].push_back(&runs_[id]);
    }
    const double least_token_kb = card_.least_token_kb();
    for (std::size_t grid = 0; grid < working.size(); ++grid) {
      const std::uint64_t seed = stable_hash(plan_.grids[grid].name);
      const Terms& rates = card_.rates_of(demands[grid].kind());
      const std::vector<TaskCosts>& corrections = costs.of(plan_.grids[grid].name);
      for (std::size_t index = 0; index < working[grid].size(); ++index) {
        Run& run = *working[grid][index];
        const TaskCosts& own = corrections[index * corrections.size() / working[grid].size()];
        const Terms amounts = demands[grid].amounts(run.bytes);
        run.stage_bytes = demands[grid].stage_bytes();
        run.most_in_flight = plan_.shared.pages_in_flight + demands[grid].further_stages();
        run.setup = time_in(Phase::kSetup, amounts, rates);
        run.receive = time_in(Phase::kReceive, amounts, rates) + own.receive;
        run.begin = time_in(Phase::kBegin, amounts, rates) * own.work;
        run.finish = time_in(Phase::kFinish, amounts, rates) * own.work;
        const bool is_spread = run.bytes > 0 && !plan_.grids[grid].holds_stream;
        // Rates are fitted to tasks that also wait for memory, and would let a larger one outrun the tensor cores.
        const double stream = std::max(time_in(Phase::kStream, amounts, rates), amounts[kTokenKb] * least_token_kb);
        (is_spread ? run.stream : run.finish) += stream * own.work;
        run.traffic_kb = amounts[kReadKb] + amounts[kWrittenKb];
        run.dice.seed(seed + index * 0x9E3779B9);
        run.release = card_.next_task + own.release;
      }
    }
  }

  [[nodiscard]] TensorId payload_of(EventId event) const {
    return plan_.event_tensors[plan_.events[event].tensor].payload;
  }
  [[nodiscard]] bool is_counter(EventId event) const { return plan_.lowering(event) == Lowering::kCounter; }
  [[nodiscard]] bool has_counter(const std::vector<EventId>& events) const {
    return plan_.mode != LaunchMode::kGraph &&
           std::ranges::any_of(events, [this](EventId one) { return is_counter(one); });
  }

  /// Whether a task needs this event only at its end.
  [[nodiscard]] bool is_late(const Task& task, EventId event) const {
    return !is_counter(event) && payload_of(event) == plan_.grids[task.grid].late_input.tensor;
  }

  /// Whether a task's loader cannot start before this event.
  [[nodiscard]] bool holds_loader(const Task& task, EventId event) const {
    if (plan_.grids[task.grid].has_blocks()) return !plan_.is_grouped(event);
    return plan_.grids[task.grid].steers &&
           (is_counter(event) || plan_.graph.tensors[payload_of(event)].type == DType::kI32);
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
      if (worker.in_flight >= run.most_in_flight) return;
      if (worker.occupied == plan_.shared.ring_pages) {
        if (worker.ring_full_since < 0) worker.ring_full_since = now_;
        return;
      }
      if (const double since = std::exchange(worker.ring_full_since, -1);
          since >= 0 && now_ - since > run.stall_end - run.stall_start) {
        std::tie(run.stall_start, run.stall_end, run.before_stall) = std::tuple(since, now_, run.requested);
      }
      const int64_t bytes = std::min(run.bytes - run.requested, run.stage_bytes);
      run.requested += bytes;
      ++worker.in_flight;
      ++worker.occupied;
      const double read = memory_of(index).request(now_, static_cast<double>(bytes) * share_to_read(run));
      const double latency =
          card_.copy_latency + run.bad_luck() * (card_.unfairness + held_up(index, card_.unfair_backlog));
      worker.last_landing =
          std::max(read + latency, worker.last_landing + card_.sm_kb * static_cast<double>(bytes) / 1024);
      agenda_.push({worker.last_landing, &Simulation::page_landed, index});
    }
  }

  [[nodiscard]] const TaskGrid& grid_of(const Run& run) const {
    return plan_.grids[plan_.tasks[&run - runs_.data()].grid];
  }

  /// Of a task's stream: what no earlier one has brought into L2.
  [[nodiscard]] double share_to_read(const Run& run) const {
    if (prefetched_.empty() || grid_of(run).accesses.empty()) return 1;
    const auto found = prefetched_.find(grid_of(run).accesses.front().tensor);
    return found == prefetched_.end() ? 1 : 1 - found->second;
  }

  /// The loaders have used their wait for this, as far as memory had time.
  void prefetch(const TaskGrid& grid, int worker) {
    if (!grid.prefetch.weight || prefetched_.contains(grid.prefetch.weight.tensor)) return;
    const auto wanted = static_cast<double>(grid.prefetch.bytes);
    const auto all = static_cast<double>(plan_.graph[grid.prefetch.weight].packed_bytes());
    prefetched_[grid.prefetch.weight.tensor] = std::min(wanted, memory_of(worker).take_spare_bytes(now_)) / all;
  }

  void consume(int index) {
    Worker& worker = workers_[index];
    if (worker.running == worker.tasks.size()) return;
    const TaskId id = worker.tasks[worker.running];
    const Task& task = plan_.tasks[id];
    const TaskGrid& grid = plan_.grids[task.grid];
    Run& run = runs_[id];
    if (run.picked_up < 0 && (worker.busy || now_ < run.handed_over)) return;
    if (run.picked_up < 0) {
      run.picked_up = now_;
      if (!grid.is_idle(task.at) && worker.roles.insert(grid.role).second) run.finish += card_.first_use;
      arrive(id, true);
    }
    if (grid.holds_stream) hold_pages(index, run);
    if (worker.busy || run.unfired > 0) return;
    if (grid.is_idle(task.at)) {
      run.inputs_ready = now_;
      return work(index, 0, &Simulation::task_done);
    }
    if (!std::exchange(run.has_received, true)) {
      const double trips = (has_counter(task.waits) ? card_.counter_hop : 0) + held_up(index, card_.read_backlog);
      return pause(index, std::max(std::max(run.picked_up + run.setup - now_, 0.0) + trips + run.receive, 0.0));
    }
    if (run.inputs_ready < 0) {
      run.inputs_ready = now_;
      memory_of(index).occupy(now_, card_.traffic_kb * run.traffic_kb);
      worker.free_since = now_ + run.begin;
      return pause(index, run.begin);
    }
    if (run.consumed < run.bytes) return consume_page(index, run);
    if (run.unfired_for_end > 0) return;
    work(index, grid.sent_bytes > 0 ? send(id, index, now_ + run.finish) - now_ : run.finish, &Simulation::task_done);
  }

  /// Returns the bytes of the task's next page, which has landed.
  int64_t take_page(Worker& worker, Run& run) {
    if (run.inputs_ready >= 0 && now_ > worker.free_since) {
      run.weight_wait += now_ - std::exchange(worker.free_since, now_);
      run.weights_ready = now_;
    }
    const int64_t bytes = std::min(run.bytes - run.consumed, run.stage_bytes);
    --worker.landed;
    run.consumed += bytes;
    return bytes;
  }

  void consume_page(int index, Run& run) {
    if (workers_[index].landed == 0) return;
    const auto bytes = static_cast<double>(take_page(workers_[index], run));
    work(index, run.stream * bytes / static_cast<double>(run.bytes), &Simulation::page_consumed);
  }

  void hold_pages(int index, Run& run) {
    for (Worker& worker = workers_[index]; run.consumed < run.bytes && worker.landed > 0; --worker.occupied)
      take_page(worker, run);
    load(index);
  }

  [[nodiscard]] double held_up(int worker, double share) { return share * memory_of(worker).backlog(now_); }

  void work(int index, double ns, void (Simulation::*then)(int)) {
    workers_[index].busy = true;
    agenda_.push({now_ + ns, then, index});
  }

  void pause(int index, double ns) { work(index, ns, &Simulation::resume); }

  void resume(int index) {
    workers_[index].busy = false;
    advance(index);
  }

  [[nodiscard]] int gpu_of(int worker) const { return worker * ranks_.gpus() / static_cast<int>(workers_.size()); }
  SimulatedMemory& memory_of(int worker) { return memories_[gpu_of(worker)]; }

  /// Returns when the last byte has landed, which a counter's release waits for.
  double send(TaskId id, int worker, double earliest) {
    constexpr double kBytesInFlight = 32 * 1024;  // of one SM, for each trip to memory
    const Task& task = plan_.tasks[id];
    const TaskGrid& grid = plan_.grids[task.grid];
    const auto bytes =
        static_cast<double>(grid.sent_bytes * grid.accesses[0].region[0].at(task.at, plan_.target.batch).size());
    const double copied = earliest + (std::ceil(bytes / kBytesInFlight) - 1) * card_.copy_latency;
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
    const TaskId id = workers_[index].tasks[workers_[index].running];
    const Task& task = plan_.tasks[id];
    Run& run = runs_[id];
    run.finished = now_;
    notify(task, false, card_.in_data_hop);
    const bool fences = has_counter(task.notifies) && !plan_.grids[task.grid].is_idle(task.at);
    work(index, std::max(run.release + (fences ? card_.fence + held_up(index, card_.fence_backlog) : 0), 0.0),
         &Simulation::task_released);
  }

  void task_released(int index) {
    const TaskId id = workers_[index].tasks[workers_[index].running++];
    runs_[id].signalled = now_;
    notify(plan_.tasks[id], true, plan_.mode == LaunchMode::kGraph ? card_.kernel_hop : 0);
    arrive(id, false);
    resume(index);
  }

  void notify(const Task& task, bool counters, double hop) {
    for (const EventId event : task.notifies) {
      if (is_counter(event) == counters && ++arrivals_[event] == plan_.events[event].count)
        agenda_.push({now_ + hop, &Simulation::fired, event});
    }
  }

  void fired(int event) {
    for (const Interval& range : plan_.events[event].consumers) {
      for (int64_t id = range.begin; id < range.end; ++id) {
        const Task& task = plan_.tasks[id];
        Run& run = runs_[id];
        const bool frees_loader = holds_loader(task, event) && --run.unfired_for_loader == 0;
        if (frees_loader) run.load_start = std::max(run.load_start, now_);
        if (frees_loader && run.worker >= 0) prefetch(plan_.grids[task.grid], run.worker);
        int& unfired = is_late(task, event) ? run.unfired_for_end : run.unfired;
        if ((--unfired == 0 || frees_loader) && run.worker >= 0) advance(run.worker);
      }
    }
  }

  void arrive(TaskId task, bool at_start) {
    for (const GateId gate : queues_.arrive(task, at_start))
      agenda_.push({now_ + card_.fence + card_.counter_hop, &Simulation::pushed, gate});
  }

  void pushed(int gate) {
    for (const int worker : queues_.push(gate)) advance(worker);
  }

  Plan plan_;
  const Calibration& card_;
  SimulatedQueues queues_;
  std::vector<Run> runs_;
  std::vector<Worker> workers_;
  std::vector<int> arrivals_;
  std::priority_queue<Happening> agenda_;
  Ranks ranks_;
  std::vector<SimulatedMemory> memories_;  ///< by GPU
  std::map<TensorId, double> prefetched_;  ///< the share of a weight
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
