#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "core/compile.h"
#include "core/support/process.h"
#include "core/support/statistics.h"
#include "profiler/measure/profile.h"
#include "profiler/trace/file.h"
#include "tuner/trials/executor.h"

namespace megaloom {
namespace {

using Clock = std::chrono::steady_clock;

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

class Worker {
 public:
  Answer answer(const Order& order) {
    Answer answer = {order};
    try {
      const Clock::time_point start = Clock::now();
      carry_out(order, answer);
      answer.run_seconds = std::chrono::duration<double>(Clock::now() - start).count();
    } catch (const Error& error) {
      std::tie(answer.error, answer.failure) = std::tuple(error.what(), error.failure());
    } catch (const std::bad_alloc&) {
      std::tie(answer.error, answer.failure) =
          std::tuple("a trial process is out of host memory", Failure::kEnvironment);
    }
    return answer;
  }

  [[nodiscard]] bool has_faulted() const { return faulted_; }

 private:
  void carry_out(const Order& order, Answer& answer) {
    if (!backend_) open_backend(order.backend);
    switch (order.kind) {
      case Order::Kind::kDescribe: break;
      case Order::Kind::kOpen: open_job(order.job); break;
      case Order::Kind::kTime: time(order, answer); break;
      case Order::Kind::kCompare: compare(order, answer); break;
      case Order::Kind::kTrace: trace(order, answer); break;
    }
    if (!faulted_) machine_ = backend_->machine();
    answer.machine = machine_;
    answer.machine.host = host_name();
  }

  void open_backend(const BackendChoice& choice) {
    backend_ = choice.recording.empty() ? choice.open() : open_recording(choice.recording);
    backend_->measure_read_rate();
  }

  void open_job(const Job& job) {
    evaluator_.reset();
    workload_ = job.open_workload();
    target_ = job.target_in(workload_);
    evaluator_ = backend_->evaluator(workload_, plan_of(job.resident));
    incumbent_timed_ = {};
  }

  [[nodiscard]] Plan plan_of(const Knobs& knobs) const { return compile(workload_.graph, knobs, target_); }

  /// A candidate's failure is its verdict. A failure of the machine is not, and is passed on.
  Timing judge(const std::function<std::vector<double>()>& attempt) {
    try {
      return {Verdict::kOk, "", attempt()};
    } catch (const Error& error) {
      if (error.failure() == Failure::kEnvironment) throw;
      faulted_ = error.failure() == Failure::kFault;
      if (faulted_) return {Verdict::kFault, error.what()};
      if (error.failure() == Failure::kHang) return {Verdict::kHang, error.what()};
      return {error.failure() == Failure::kWrongResult ? Verdict::kWrongResult : Verdict::kCompileError, error.what()};
    }
  }

  Timing time_one(const Knobs& knobs, double hopeless_us = INFINITY) {
    return judge([&] { return evaluator_->time(plan_of(knobs), hopeless_us); });
  }

  void time(const Order& order, Answer& answer) {
    const bool is_incumbent = order.candidates[0] == order.job.incumbent;
    if (!is_incumbent && Clock::now() - incumbent_timed_ > std::chrono::seconds(5)) {
      answer.incumbent = time_one(order.job.incumbent);
      note_incumbent(answer.incumbent);
      if (faulted_) return;
    }
    const bool may_stop = order.hopeless > 0 && incumbent_us_ > 0 && !is_incumbent;
    answer.timings = {time_one(order.candidates[0], may_stop ? order.hopeless * incumbent_us_ : INFINITY)};
    if (is_incumbent) note_incumbent(answer.timings[0]);
    answer.incumbent_us = incumbent_us_;
  }

  void note_incumbent(const Timing& timing) {
    incumbent_us_ = timing.verdict == Verdict::kOk ? median(timing.samples_us) : 0;
    incumbent_timed_ = Clock::now();
  }

  /// Each is first tried alone, so that a failure has a name. After a fault the others are left untimed.
  void compare(const Order& order, Answer& answer) {
    std::vector<Plan> plans;
    for (const Knobs& knobs : order.candidates) {
      answer.timings.push_back(time_one(knobs, 0));
      if (faulted_) return;
      if (answer.timings.back().verdict == Verdict::kOk) plans.push_back(plan_of(knobs));
    }
    if (plans.empty()) return;
    const Comparison comparison = evaluator_->compare(plans);
    auto samples = comparison.samples.begin();
    for (Timing& timing : answer.timings) {
      if (timing.verdict == Verdict::kOk) timing.samples_us = *samples++;
    }
    answer.libraries = comparison.libraries;
  }

  void trace(const Order& order, Answer& answer) {
    answer.timings = {judge([&] {
      answer.trace =
          trace::encode(with_provenance(evaluator_->trace(plan_of(order.candidates[0]), {}, 1), machine_, workload_));
      return std::vector<double>();
    })};
  }

  std::unique_ptr<Backend> backend_;
  Machine machine_;
  Workload workload_;
  Target target_;
  std::unique_ptr<Evaluator> evaluator_;
  double incumbent_us_ = 0;
  Clock::time_point incumbent_timed_;
  bool faulted_ = false;
};

}  // namespace

void serve_orders() {
  if (struct stat input = {}; fstat(STDIN_FILENO, &input) != 0 || !S_ISSOCK(input.st_mode)) {
    throw InputError("the command worker is started by tune and check, not by hand");
  }
  const Channel channel(STDIN_FILENO);
  Worker worker;
  while (const std::optional<std::string> message = channel.receive()) {
    channel.send(encode(worker.answer(decode_orders(*message).at(0))));
    if (worker.has_faulted()) _exit(1);  // its buffers can no longer be freed
  }
}

}  // namespace megaloom
