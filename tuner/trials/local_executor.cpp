#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "codegen/nvrtc.h"
#include "core/compile.h"
#include "core/support/files.h"
#include "core/support/log.h"
#include "core/support/parallel.h"
#include "core/support/process.h"
#include "tuner/trials/executor.h"

namespace megaloom {
namespace {

/// Leaves the order's kernels in the cache, where its worker will find them.
void prebuild(const Order& order, const Workload& workload) {
  parallel_for(std::ssize(order.candidates), [&](int64_t index) {
    const Knobs& knobs = order.candidates[index];
    try {
      compile_cubin(compile(workload.graph, knobs, order.job.target_in(workload)), order.kind == Order::Kind::kTrace);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the worker meets it too, and gives the verdict
    }
  });
}

/// The setting that shows a worker only one of the visible GPUs.
std::string only_gpu(int index) {
  std::string visible = environment("CUDA_VISIBLE_DEVICES").value_or("");
  if (visible.empty()) return fmt::format("CUDA_VISIBLE_DEVICES={}", index);
  for (; index > 0; --index) visible.erase(0, visible.find(',') + 1);
  return "CUDA_VISIBLE_DEVICES=" + visible.substr(0, visible.find(','));
}

/// A worker process, started when it is needed and again after it dies. Use it from one thread.
class WorkerProcess {
 public:
  WorkerProcess(const ExecutorSettings& settings, std::vector<std::string> environment, std::stop_token stop)
      : settings_(settings), environment_(std::move(environment)), stop_(std::move(stop)) {}

  /// A worker may die of something else, such as a lack of memory, so only a second death is a verdict.
  Answer carry_out(const Order& order) {
    Answer answer = attempt(order);
    return has_died_ && answer.error.empty() && !stop_.stop_requested() ? attempt(order) : answer;
  }

 private:
  Answer attempt(const Order& order) {
    constexpr std::chrono::hours kLongestLoad(1);
    if (!child_ || order.backend != backend_) {
      child_ = std::make_unique<Child>(std::vector<std::string>{settings_.program, "worker"}, environment_);
      std::tie(backend_, job_) = std::pair(order.backend, Job());
    }
    if (order.kind == Order::Kind::kDescribe || job_ != order.job) {
      Answer opened =
          exchange({order.kind == Order::Kind::kDescribe ? order.kind : Order::Kind::kOpen, order.backend, order.job},
                   kLongestLoad);
      if (!child_ && opened.error.empty()) opened = {.error = "while it loaded, " + opened.timings[0].detail};
      if (order.kind == Order::Kind::kDescribe || !opened.error.empty()) return opened;
      job_ = order.job;
    }
    return exchange(order, settings_.timeout * order.candidates.size());
  }

  Answer exchange(const Order& order, std::chrono::duration<double> timeout) {
    bool hung = false;
    std::optional<std::string> reply;
    {
      const std::stop_callback on_stop(stop_, [this] { child_->kill(); });
      child_->channel().send(encode(std::vector{order}));
      hung = !child_->stirs_within(timeout);
      if (!hung) reply = child_->channel().receive();
    }
    has_died_ = !reply;
    if (reply) {
      Answer answer = decode_answer(*reply);
      const bool faulted = !answer.timings.empty() && answer.timings.back().verdict == Verdict::kFault;
      if (faulted || (order.kind == Order::Kind::kTime && answer.timings.empty())) child_.reset();
      return answer;
    }
    const std::string ending = std::exchange(child_, nullptr)->end();
    const Timing death =
        hung ? Timing{Verdict::kHang, fmt::format("the trial process gave no answer in {:.0f} s", timeout.count())}
             : Timing{Verdict::kFault, "the trial process ended with " + ending};
    // Among several candidates, none can be blamed.
    return {.order = order, .timings = order.candidates.size() > 1 ? std::vector<Timing>() : std::vector{death}};
  }

  const ExecutorSettings& settings_;
  std::vector<std::string> environment_;
  std::stop_token stop_;
  std::unique_ptr<Child> child_;
  BackendChoice backend_;
  Job job_;
  bool has_died_ = false;
};

/// Orders pass through two queues: to the threads that compile, and then to those that each keep a worker.
class LocalExecutor : public Executor {
 public:
  explicit LocalExecutor(ExecutorSettings settings) : settings_(std::move(settings)) {
    for (unsigned core = 0; core < cores_; ++core)
      threads_.emplace_back([this](const std::stop_token& stop) { build(stop); });
    add_worker({});
  }
  ~LocalExecutor() override {
    for (std::jthread& thread : threads_) thread.request_stop();
  }

  [[nodiscard]] bool has_room() const override {
    const std::scoped_lock lock(mutex_);
    return building_ < cores_ && to_measure_.size() < workers_;
  }

  void submit(Order order) override {
    const std::scoped_lock lock(mutex_);
    to_build_.push_back(std::move(order));
    ++building_;
    changed_.notify_all();
  }

  std::vector<Answer> collect() override {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, std::chrono::milliseconds(10), [this] { return !answers_.empty(); });
    std::vector<Answer> answers = std::exchange(answers_, {});
    for (const Answer& answer : answers) {
      if (!answer.error.empty()) throw Error(answer.failure, answer.error);
      if (answer.order.kind == Order::Kind::kDescribe) add_other_workers(answer);
    }
    return answers;
  }

 private:
  struct Built {
    Order order;
    std::chrono::duration<double> took;
  };

  void add_worker(std::vector<std::string> environment) {
    ++workers_;
    threads_.emplace_back([this, own = std::move(environment)](const std::stop_token& stop) { measure(stop, own); });
  }

  void add_other_workers(const Answer& description) {
    const bool on_gpus = description.order.backend.is_gpu();
    const int most = on_gpus ? description.machine.gpus : std::max(settings_.jobs, 1);
    device_ = description.machine.device;
    for (auto index = static_cast<int>(workers_); index < (settings_.jobs > 0 ? std::min(settings_.jobs, most) : most);
         ++index) {
      add_worker(on_gpus ? std::vector{only_gpu(index)} : std::vector<std::string>());
    }
  }

  template <class Item>
  std::optional<Item> take(std::deque<Item>& queue, const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    if (!changed_.wait(lock, stop, [&] { return !queue.empty(); }) || stop.stop_requested()) return std::nullopt;
    Item item = std::move(queue.front());
    queue.pop_front();
    return item;
  }

  void build(const std::stop_token& stop) {
    Job job;
    Workload workload;
    while (std::optional<Order> order = take(to_build_, stop)) {
      const auto start = std::chrono::steady_clock::now();
      try {
        if (!order->candidates.empty() && order->backend.recording.empty()) {
          if (job != order->job) workload = order->job.open_workload();
          job = order->job;
          prebuild(*order, workload);
        }
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the worker reports it
      }
      const std::scoped_lock lock(mutex_);
      --building_;
      to_measure_.push_back({std::move(*order), std::chrono::steady_clock::now() - start});
      changed_.notify_all();
    }
  }

  void measure(const std::stop_token& stop, const std::vector<std::string>& environment) {
    WorkerProcess worker(settings_, environment, stop);
    // The first worker has no setting, and defines the kind of GPU. Any other must be of that kind, and work.
    if (!environment.empty()) {
      const Answer own = answer_of(worker, {});
      const std::scoped_lock lock(mutex_);
      if (own.machine.device != device_) {
        --workers_;
        return notice(fmt::format("{} is not used: {}", environment[0],
                                  own.error.empty() ? "it is " + own.machine.device : own.error));
      }
    }
    while (const std::optional<Built> built = take(to_measure_, stop)) {
      Answer answer = answer_of(worker, built->order);
      answer.prepared_seconds = built->took.count();
      const std::scoped_lock lock(mutex_);
      answers_.push_back(std::move(answer));
      changed_.notify_all();
    }
  }

  static Answer answer_of(WorkerProcess& worker, const Order& order) {
    try {
      return worker.carry_out(order);
    } catch (const Error& error) {
      return {.order = order, .error = error.what(), .failure = error.failure()};
    }
  }

  ExecutorSettings settings_;
  unsigned cores_ = std::max(std::thread::hardware_concurrency(), 2U);
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Order> to_build_;
  std::deque<Built> to_measure_;
  std::vector<Answer> answers_;
  unsigned building_ = 0;
  std::size_t workers_ = 0;
  std::string device_;
  std::deque<std::jthread> threads_;
};

}  // namespace

Answer Executor::call(const Order& order) {
  std::vector<Answer> answers;
  for (int attempt = 0; attempt < 3; ++attempt) {
    submit(order);
    do {
      answers = collect();
    } while (answers.empty());
    if (!answers[0].timings.empty() || !answers[0].machine.device.empty()) break;
  }
  return answers[0];
}

Machine Executor::describe(const BackendChoice& backend) {
  Machine machine = call({Order::Kind::kDescribe, backend}).machine;
  if (machine.device.empty()) throw EnvironmentError("no trial process lived to describe its GPU");
  return machine;
}

std::unique_ptr<Executor> run_locally(const ExecutorSettings& settings) {
  return std::make_unique<LocalExecutor>(settings);
}

}  // namespace megaloom
