#include "tuner/simulator.h"

#include <queue>
#include <utility>

namespace megaloom {
namespace {

class Simulation {
 public:
  Simulation(const Plan& plan, const Calibration& card, const std::map<TaskId, double>& extra_ns)
      : plan_(plan), card_(card), extra_ns_(extra_ns), workers_(plan.queues.size()), arrivals_(plan.events.size()) {
    for (const int64_t bytes : plan.streamed_bytes()) {
      runs_.push_back({.bytes = bytes, .unfired = static_cast<int>(plan.tasks[runs_.size()].waits.size())});
    }
    for (int worker = 0; worker < std::ssize(plan.queues); ++worker) {
      for (const TaskId task : plan.queues[worker]) runs_[task].worker = worker;
    }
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
    for (const Run& run : runs_) spans.push_back(run.to_span(spans.size()));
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
    int worker = 0;
    int64_t requested = 0;
    int64_t consumed = 0;
    double picked_up = 0;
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
    std::size_t loading = 0;  ///< the loader's place in the queue
    int in_flight = 0;
    int landed = 0;
    int occupied = 0;
    double ring_full_since = -1;
    std::size_t running = 0;  ///< the consumers' place
    bool busy = false;
    double free_since = 0;
  };

  [[nodiscard]] double hop(EventId event) const {
    if (plan_.mode == LaunchMode::kGraph) return card_.kernel_hop;
    return plan_.lowering(event) == Lowering::kInData ? card_.in_data_hop : card_.counter_hop;
  }

  void advance(int index) {
    load(index);
    consume(index);
  }

  void load(int index) {
    Worker& worker = workers_[index];
    const std::vector<TaskId>& queue = plan_.queues[index];
    while (worker.loading < queue.size()) {
      Run& run = runs_[queue[worker.loading]];
      if (run.requested == run.bytes) {
        run.load_end = now_;
        if (++worker.loading < queue.size()) runs_[queue[worker.loading]].load_start = now_;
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
      memory_free_ = std::max(memory_free_, now_) + static_cast<double>(bytes) / card_.bytes_per_ns;
      agenda_.push({memory_free_ + card_.copy_latency, &Simulation::page_landed, index});
    }
  }

  void consume(int index) {
    Worker& worker = workers_[index];
    if (worker.busy || worker.running == plan_.queues[index].size()) return;
    const TaskId task = plan_.queues[index][worker.running];
    Run& run = runs_[task];
    if (run.unfired > 0) return;
    if (run.inputs_ready < 0) worker.free_since = run.inputs_ready = now_;
    const bool attends = plan_.grids[plan_.tasks[task].grid].tile.name.ends_with(Attention::kName);
    const int64_t bytes = std::min(run.bytes - run.consumed, plan_.shared.page_bytes);
    if (bytes == 0) {
      const double extra = extra_ns_.contains(task) ? extra_ns_.at(task) : 0;
      worker.busy = true;
      return agenda_.push(
          {now_ + extra + (attends ? card_.attention_task : card_.task), &Simulation::task_done, index});
    }
    if (worker.landed == 0) return;
    if (now_ > worker.free_since) {
      run.weight_wait += now_ - worker.free_since;
      run.weights_ready = now_;
    }
    worker.busy = true;
    --worker.landed;
    run.consumed += bytes;
    const double ns_per_kb =
        attends ? card_.cache_ns_per_kb : std::max(card_.weight_ns_per_kb, card_.token_ns_per_kb * plan_.target.batch);
    agenda_.push({now_ + static_cast<double>(bytes) / 1024 * ns_per_kb, &Simulation::page_consumed, index});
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
    const std::vector<TaskId>& queue = plan_.queues[index];
    runs_[queue[worker.running]].finished = now_;
    for (const EventId event : plan_.tasks[queue[worker.running]].notifies) {
      if (++arrivals_[event] == plan_.events[event].count) agenda_.push({now_ + hop(event), &Simulation::fired, event});
    }
    if (++worker.running < queue.size()) runs_[queue[worker.running]].picked_up = now_;
    worker.busy = false;
    consume(index);
  }

  void fired(int event) {
    for (const Interval& range : plan_.events[event].consumers) {
      for (int64_t task = range.begin; task < range.end; ++task) {
        if (--runs_[task].unfired == 0) consume(runs_[task].worker);
      }
    }
  }

  const Plan& plan_;
  const Calibration& card_;
  const std::map<TaskId, double>& extra_ns_;
  std::vector<Run> runs_;
  std::vector<Worker> workers_;
  std::vector<int> arrivals_;
  std::priority_queue<Happening> agenda_;
  double now_ = 0;
  double memory_free_ = 0;
};

}  // namespace

std::vector<trace::Span> simulate(const Plan& plan, const Calibration& card, const std::map<TaskId, double>& extra_ns) {
  return Simulation(plan, card, extra_ns).run();
}

double predict(const Plan& plan, const Calibration& card) {
  return (card.launch + static_cast<double>(std::ranges::max(simulate(plan, card), {}, &trace::Span::end).end())) / 1e3;
}

}  // namespace megaloom
