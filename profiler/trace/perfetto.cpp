#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "profiler/trace/export.h"
#include "profiler/trace/step_view.h"

namespace megaloom::trace {
namespace {

std::string json_text(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

/// Exact decimals: a rounded double could make one slice reach into the next, and Perfetto would drop it.
std::string microseconds(Time time) { return fmt::format("{}.{:03}", time / 1000, time % 1000); }

class Writer {
 public:
  explicit Writer(const Trace& trace) : trace_(trace) {}

  std::string write() && {
    const Provenance& origin = trace_.provenance;
    name("process_name", 0, fmt::format("{} on {} ({})", origin.workload, origin.device, to_text(origin.source)));
    name("thread_name", kPathTrack, "critical path");
    for (int worker = 0; worker < trace_.workers; ++worker) {
      const std::string sm = origin.ranks > 1 ? trace_.worker_name(worker) : fmt::format("SM {:03}", worker);
      name("thread_name", consumer_track(worker), sm);
      name("thread_name", consumer_track(worker) + 1, sm + " loader");
    }
    for_each_step(trace_, [this](const StepView& view) { add_step(view); });
    add_activities();
    for (const DramSample& sample : trace_.dram) {
      add(R"({{"ph":"C","pid":1,"name":"DRAM reads in a separate step","ts":{},"args":{{"TB/s":{:.3f}}}}})",
          microseconds(trace_.steps[0].start + sample.start),
          sample.bytes / static_cast<double>(std::max<Time>(sample.end - sample.start, 1)) / 1e3);
    }
    return fmt::format(R"({{"displayTimeUnit":"ns","otherData":{{"source":"{}","knobs":{}}},"traceEvents":[{}]}})",
                       to_text(origin.source), json_text(to_text(trace_.knobs)), events_);
  }

 private:
  static constexpr int kPathTrack = 2;
  static int consumer_track(std::int64_t worker) { return static_cast<int>(10 + 2 * worker); }

  template <class... Args>
  void add(fmt::format_string<Args...> format, Args&&... args) {
    events_ += events_.empty() ? "\n" : ",\n";
    fmt::format_to(std::back_inserter(events_), format, std::forward<Args>(args)...);
  }

  void name(const char* kind, int track, const std::string& text) {
    add(R"({{"ph":"M","pid":1,"tid":{},"name":"{}","args":{{"name":{}}}}})", track, kind, json_text(text));
  }

  void slice(int track, const char* category, const std::string& label, Time start, Time end,
             const std::string& args = "") {
    start = std::max<Time>(start, 0);
    if (end <= start) return;
    add(R"({{"ph":"X","pid":1,"tid":{},"cat":"{}","name":{},"ts":{},"dur":{},"args":{{{}}}}})", track, category,
        json_text(label), microseconds(start), microseconds(end - start), args);
  }

  void add_step(const StepView& view) {
    for (const Span& span : view.spans()) add_span(view, span);
    for (const Segment& segment : critical_path(view)) {
      const char* state = kStateNames.at(static_cast<std::size_t>(segment.state));
      slice(kPathTrack, state, trace_.operator_of(*segment.span).role + ": " + state, segment.start, segment.end,
            R"("task":)" + json_text(trace_.task_name(segment.span->task)));
    }
  }

  void add_span(const StepView& view, const Span& span) {
    const int track = consumer_track(span.worker);
    const Time base = span.picked_up;
    const std::string& role = trace_.operator_of(span).role;
    const std::string task =
        fmt::format(R"("task":{},"bytes":{})", json_text(trace_.task_name(span.task)), trace_.tasks[span.task].bytes);
    const std::optional<Blocker> blocker = view.blocker(span);
    const std::string cause =
        !blocker ? ""
                 : fmt::format(R"(,"event":{},"producer":{})", json_text(trace_.event_name(blocker->event)),
                               json_text(trace_.task_name(blocker->producer->task)));
    slice(track, "events", "wait for event", base, span.ready(), task + cause);
    slice(track, "weights", "wait for weights", span.ready(), span.computing(), task);
    slice(track, "compute", role, span.computing(), span.end(), task);

    if (trace_.tasks[span.task].bytes > 0) {
      slice(track + 1, "load", role, base + span.load_start, base + span.stall_start, task);
      slice(track + 1, "ring", "ring full", base + span.stall_start, base + span.stall_end, task);
      slice(track + 1, "load", role, base + span.stall_end, base + span.load_end, task);
    }
    // An arrow's ends must lie inside slices.
    if (!blocker || blocker->fired <= base || blocker->fired >= span.ready()) return;
    add(R"({{"ph":"s","pid":1,"tid":{},"cat":"signal","name":"signal","id":{},"ts":{}}})",
        consumer_track(blocker->producer->worker), ++arrows_, microseconds(std::max<Time>(blocker->fired - 1, 0)));
    add(R"({{"ph":"f","bp":"e","pid":1,"tid":{},"cat":"signal","name":"signal","id":{},"ts":{}}})", track, arrows_,
        microseconds(std::min(span.ready() + 1, span.end() - 1)));
  }

  /// Dependent kernels overlap, so a track of CUPTI's has as many lanes as that takes.
  void add_activities() {
    struct Lane {
      std::string track;
      Time free_from;
    };
    std::vector<Activity> activities = trace_.activities;
    std::ranges::stable_sort(activities, {}, &Activity::start);
    std::vector<Lane> lanes;
    for (const Activity& activity : activities) {
      const auto fits = [&](const Lane& lane) {
        return lane.track == activity.track && lane.free_from <= activity.start;
      };
      const std::ptrdiff_t lane = std::ranges::find_if(lanes, fits) - lanes.begin();
      const int track = consumer_track(trace_.workers) + static_cast<int>(lane);
      if (lane == std::ssize(lanes)) {
        lanes.push_back({activity.track});
        name("thread_name", track, "CUPTI " + activity.track);
      }
      lanes[lane].free_from = activity.end;
      slice(track, "cupti", activity.name, activity.start, activity.end);
    }
  }

  const Trace& trace_;
  std::string events_;
  std::int64_t arrows_ = 0;
};

}  // namespace

std::string to_perfetto(const Trace& trace) { return Writer(trace).write(); }

}  // namespace megaloom::trace
