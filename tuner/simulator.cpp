#include "tuner/simulator.h"

#include <queue>

namespace megaloom {
namespace {

class Simulation {
 public:
  Simulation(const Plan& plan, const Calibration& card)
      : plan_(plan),
        card_(card),
        streamed_(plan.streamed_bytes()),
        workers_(plan.queues.size()),
        arrivals_(plan.events.size()),
        worker_of_(plan.tasks.size()) {
    for (const Task& task : plan.tasks) unfired_.push_back(static_cast<int>(task.waits.size()));
    for (int worker = 0; worker < std::ssize(plan.queues); ++worker) {
      for (const TaskId task : plan.queues[worker]) worker_of_[task] = worker;
    }
  }

  double run() {
    for (int worker = 0; worker < std::ssize(workers_); ++worker) advance(worker);
    while (!agenda_.empty()) {
      const Happening next = agenda_.top();
      agenda_.pop();
      now_ = next.time;
      (this->*next.handle)(next.subject);
    }
    return card_.launch + now_;
  }

 private:
  struct Happening {
    double time;
    void (Simulation::*handle)(int);
    int subject;

    bool operator<(const Happening& other) const { return time > other.time; }
  };

  struct Worker {
    std::size_t loading = 0;  ///< the loader's place in the queue
    int64_t loaded_bytes = 0;
    int in_flight = 0;
    int landed = 0;
    int occupied = 0;
    std::size_t running = 0;  ///< the consumers' place
    int64_t consumed_bytes = 0;
    bool busy = false;
  };

  [[nodiscard]] int64_t next_page(TaskId task, int64_t done) const {
    return std::min(streamed_[task] - done, plan_.shared.page_bytes);
  }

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
    while (worker.loading < queue.size() && worker.in_flight < plan_.shared.pages_in_flight &&
           worker.occupied < plan_.shared.ring_pages) {
      const int64_t bytes = next_page(queue[worker.loading], worker.loaded_bytes);
      if (bytes == 0) {
        ++worker.loading;
        worker.loaded_bytes = 0;
        continue;
      }
      worker.loaded_bytes += bytes;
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
    const int64_t bytes = next_page(task, worker.consumed_bytes);
    if (unfired_[task] > 0 || (bytes > 0 && worker.landed == 0)) return;
    worker.busy = true;
    const bool attends = plan_.grids[plan_.tasks[task].grid].tile.name == Attention::kName;
    if (bytes == 0)
      return agenda_.push({now_ + (attends ? card_.attention_task : card_.task), &Simulation::task_done, index});
    --worker.landed;
    worker.consumed_bytes += bytes;
    const double duration =
        static_cast<double>(bytes) / 1024 * (attends ? card_.cache_ns_per_kb : card_.weight_ns_per_kb);
    agenda_.push({now_ + duration, &Simulation::page_consumed, index});
  }

  void page_landed(int index) {
    --workers_[index].in_flight;
    ++workers_[index].landed;
    advance(index);
  }

  void page_consumed(int index) {
    --workers_[index].occupied;
    workers_[index].busy = false;
    advance(index);
  }

  void task_done(int index) {
    Worker& worker = workers_[index];
    for (const EventId event : plan_.tasks[plan_.queues[index][worker.running++]].notifies) {
      if (++arrivals_[event] == plan_.events[event].count) agenda_.push({now_ + hop(event), &Simulation::fired, event});
    }
    worker.consumed_bytes = 0;
    worker.busy = false;
    consume(index);
  }

  void fired(int event) {
    for (const Interval& range : plan_.events[event].consumers) {
      for (int64_t task = range.begin; task < range.end; ++task) {
        if (--unfired_[task] == 0) consume(worker_of_[task]);
      }
    }
  }

  const Plan& plan_;
  const Calibration& card_;
  std::vector<int64_t> streamed_;
  std::vector<Worker> workers_;
  std::vector<int> arrivals_;
  std::vector<int> unfired_;
  std::vector<int> worker_of_;
  std::priority_queue<Happening> agenda_;
  double now_ = 0;
  double memory_free_ = 0;
};

}  // namespace

double simulate(const Plan& plan, const Calibration& card) { return Simulation(plan, card).run() / 1e3; }

}  // namespace megaloom
