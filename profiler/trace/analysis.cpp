#include "profiler/trace/analysis.h"

#include <algorithm>
#include <future>
#include <limits>

#include "profiler/trace/curve.h"

namespace megaloom::trace {
namespace {

constexpr Time kNever = std::numeric_limits<Time>::max();

/// One operator in one step.
struct Tally {
  int tasks = 0;
  int waiting_tasks = 0;
  Time bytes = 0;
  Time first_request = kNever;
  Time last_page = 0;
  Time last_end = 0;
  double end_sum = 0;
  Time signal_sum = 0;
};

std::string knob_for(const Trace& trace, const Cause& cause) {
  const auto first_known = [&](std::initializer_list<std::string> names) {
    const auto* known = std::ranges::find_if(names, [&](const auto& name) { return trace.knobs.contains(name); });
    return known == names.end() ? "" : *known;
  };
  const std::string split_role = cause.role.substr(0, cause.role.rfind("_merge"));
  switch (cause.state) {
    case State::kEvents:
      return first_known(
          {split_role == cause.producer ? split_role + ".splits" : "", cause.producer + ".signal", "launch"});
    case State::kWeights: return first_known({cause.role + ".splits", "pages_in_flight"});
    case State::kQueue: return first_known({cause.role + ".scheduler", "scheduler"});
    case State::kCompute:
      if (trace.knobs.contains(cause.role + ".waves")) return first_known({"page_kb"});
      return first_known({split_role + ".splits",
                          trace.knobs.contains("fusion") && trace.knobs.at("fusion") == "off" ? "fusion" : ""});
    default: return first_known({cause.role + ".signal", cause.role + ".waves"});
  }
}

class Analyzer {
 public:
  explicit Analyzer(const Trace& trace) : trace_(trace), us_per_ns_(1e-3 / static_cast<double>(trace.steps.size())) {
    result_.workers.resize(trace.workers);
    std::map<std::string, int> index_of;
    for (const Operator& op : trace.operators) {
      result_.operators.push_back({op.name, 1});
      const auto [role, is_new] = index_of.emplace(op.role, index_of.size());
      if (is_new) result_.roles.push_back({op.role});
      role_of_.push_back(role->second);
    }
    for (const Task& task : trace.tasks)
      result_.floor_us += static_cast<double>(task.bytes) / trace.provenance.bytes_per_us;
  }

  void add(const StepView& view) {
    const Step& step = view.step();
    result_.span_us += us(step.end - step.start);
    result_.kernel_us += us(step.kernel);
    auto memory = std::async([&] { return memory_idleness(view); });
    std::vector<Tally> tallies(trace_.operators.size());
    for (const Span& span : view.spans()) {
      add_to_worker(view, span);
      add_to_tally(view, span, tallies[trace_.tasks[span.task].op]);
    }
    for (std::size_t op = 0; op < tallies.size(); ++op) add_to_operator(tallies[op], result_.operators[op]);
    const Curve idleness = memory.get();
    for (const Segment& segment : critical_path(view)) add_to_cause(segment, idleness);
  }

  Analysis finish() && {
    for (Breakdown& worker : result_.workers) {
      double& idle = at(worker, State::kIdle) = result_.span_us;
      for (const State state : {State::kCompute, State::kEvents, State::kWeights, State::kScheduling, State::kQueue}) {
        idle -= at(worker, state);
      }
      for (std::size_t state = 0; state < worker.size(); ++state) result_.total.at(state) += worker.at(state);
    }
    for (std::size_t index = 0; index < result_.operators.size(); ++index) {
      OperatorStats& role = result_.roles[role_of_[index]];
      ++role.count;
      for (const auto field : {&OperatorStats::tasks, &OperatorStats::bytes, &OperatorStats::path_us,
                               &OperatorStats::streaming_us, &OperatorStats::imbalance_us, &OperatorStats::signal_us}) {
        role.*field += result_.operators[index].*field;
      }
    }
    for (auto& [key, cause] : causes_) {
      cause.knob = knob_for(trace_, cause);
      result_.causes.push_back(std::move(cause));
    }
    std::ranges::stable_sort(result_.causes, std::greater(), &Cause::over_floor_us);
    return std::move(result_);
  }

 private:
  static double& at(Breakdown& breakdown, State state) { return breakdown.at(static_cast<std::size_t>(state)); }
  [[nodiscard]] double us(Time duration) const { return static_cast<double>(duration) * us_per_ns_; }

  void add_to_worker(const StepView& view, const Span& span) {
    Breakdown& worker = result_.workers[span.worker];
    const Span* previous = view.previous(span);
    const Time free_since = previous != nullptr ? previous->end() : view.step().start;
    at(worker, state_before(trace_, span)) += us(span.picked_up - free_since);
    at(worker, State::kScheduling) += us(span.signalled - span.finished);
    at(worker, State::kEvents) += us(span.inputs_ready);
    at(worker, State::kWeights) += us(span.weight_wait);
    at(worker, State::kCompute) += us(span.compute());
  }

  void add_to_tally(const StepView& view, const Span& span, Tally& tally) {
    const Time start = view.step().start;
    ++tally.tasks;
    tally.last_end = std::max(tally.last_end, span.end() - start);
    tally.end_sum += static_cast<double>(span.end() - start);
    if (const Time bytes = trace_.tasks[span.task].bytes; bytes > 0) {
      tally.bytes += bytes;
      tally.first_request = std::min(tally.first_request, span.picked_up + span.load_start - start);
      const Time last_page = span.weight_wait > 0 ? std::max(span.weights_ready, span.load_end) : span.load_end;
      tally.last_page = std::max(tally.last_page, span.picked_up + last_page - start);
    }
    const std::optional<Blocker> blocker = view.blocker(span);
    if (!blocker) return;
    const Time latency = span.ready() - std::max(blocker->fired, span.picked_up);
    if (latency < -trace_.provenance.timer_step) ++result_.early_spans;
    ++tally.waiting_tasks;
    tally.signal_sum += std::max<Time>(latency, 0);
  }

  void add_to_operator(const Tally& tally, OperatorStats& op) const {
    if (tally.tasks == 0) return;
    op.tasks += tally.tasks * us_per_ns_ * 1e3;
    op.bytes += us(tally.bytes) * 1e3;
    if (tally.bytes > 0) op.streaming_us += us(tally.last_page - tally.first_request);
    op.imbalance_us += us(tally.last_end) - tally.end_sum / tally.tasks * us_per_ns_;
    if (tally.waiting_tasks > 0) op.signal_us += us(tally.signal_sum) / tally.waiting_tasks;
  }

  void add_to_cause(const Segment& segment, const Curve& idleness) {
    const std::uint32_t op = trace_.tasks[segment.span->task].op;
    const int producer = segment.producer != nullptr ? role_of_[trace_.tasks[segment.producer->task].op] : -1;
    Cause& cause = causes_[{segment.state, role_of_[op], producer}];
    if (cause.worst_task.empty()) {
      cause = {segment.state, trace_.operators[op].role, producer < 0 ? "" : result_.roles[producer].name};
    }
    const Time duration = segment.end - segment.start;
    result_.critical_path_us += us(duration);
    result_.operators[op].path_us += us(duration);
    cause.path_us += us(duration);
    cause.over_floor_us +=
        idleness.integral(static_cast<double>(segment.start), static_cast<double>(segment.end)) * us_per_ns_;
    if (const double length = static_cast<double>(duration) / 1e3; length > cause.worst_us) {
      cause.worst_us = length;
      cause.worst_task = trace_.task_name(segment.span->task);
    }
  }

  const Trace& trace_;
  double us_per_ns_;  ///< and per step
  std::vector<int> role_of_;
  std::map<std::tuple<State, int, int>, Cause> causes_;
  Analysis result_;
};

}  // namespace

std::string Cause::title() const {
  if (state == State::kEvents && !producer.empty()) return producer + " -> " + role + ": hop";
  return role + ": " + kStateNames.at(static_cast<std::size_t>(state));
}

Analysis analyze(const Trace& trace) {
  Analyzer analyzer(trace);
  for_each_step(trace, [&](const StepView& view) { analyzer.add(view); });
  return std::move(analyzer).finish();
}

std::vector<RoleDifference> compare(const Analysis& before, const Analysis& after) {
  std::map<std::string, RoleDifference> by_role;
  for (const OperatorStats& role : before.roles) by_role[role.name].before_us = role.path_us;
  for (const OperatorStats& role : after.roles) by_role[role.name].after_us = role.path_us;
  std::vector<RoleDifference> differences;
  differences.reserve(by_role.size());
  for (const auto& [role, times] : by_role) differences.push_back({role, times.before_us, times.after_us});
  std::ranges::stable_sort(differences, std::greater(),
                           [](const RoleDifference& one) { return std::abs(one.after_us - one.before_us); });
  return differences;
}

}  // namespace megaloom::trace
