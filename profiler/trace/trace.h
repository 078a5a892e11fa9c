#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/ir/knobs.h"
#include "core/ir/precision.h"
#include "core/support/source.h"

namespace megaloom {
struct Plan;
}

namespace megaloom::trace {

/// Nanoseconds on the trace's one clock.
using Time = std::int64_t;

struct Provenance {
  std::string workload;
  Source source = Source::kPredicted;
  std::string device;
  std::string toolchain;
  std::string version;
  std::string method;
  int batch = 0;
  int context = 0;
  double bytes_per_us = 0;  ///< the streaming read rate of all its GPUs
  Time timer_step = 0;
  /// Medians of the same plan with and without tracing, interleaved. 0 in a prediction.
  double traced_us = 0;
  double untraced_us = 0;
  std::string routing;  ///< none for a dense model
  // With the knobs, these compile the plan again.
  std::string argument;  ///< that named the workload
  int layers = 0;        ///< 0 for all
  Precision precision;
  int sequences = 0;  ///< if a prompt makes them fewer than the batch

  int ranks = 1;  ///< each has the next run of workers
  int gpus = 1;
  int drafts = 0;       ///< of each sequence, if a step is a round of speculative decoding
  int capability = 90;  ///< of the card that the kernel was meant for
  int stand_in = 0;     ///< that of the GPU, if it ran another card's code

  [[nodiscard]] bool is_prompt() const { return drafts == 0 && sequences > 0 && sequences < batch; }
};

struct Operator {
  std::string name;
  std::string role;
  std::string tile;
  int rank = 0;
  bool dynamic = false;
  bool has_blocks = false;  ///< so its tasks are picked up only once their table is written
  std::vector<int> loads;   ///< of one that groups tokens: how many went to each expert
  std::string shape;        ///< of its grid
};

/// From an operator's task (i, j, k) to the part of an event tensor's payload whose events it reaches.
struct EdgeMap {
  std::uint32_t op = 0;
  std::string text;
};

struct EventTensor {
  std::string name;
  bool in_data = false;
  std::string shape;
  std::vector<EdgeMap> notifiers;
  std::vector<EdgeMap> waiters;
};

// Events, tasks and spans are stored as they lie in memory, so their layouts are part of the file format.

struct Event {
  std::uint32_t tensor = 0;
  std::uint32_t index = 0;
};

/// Tasks are in dependency order.
struct Task {
  std::int64_t bytes = 0;  ///< that it must stream
  std::uint32_t op = 0;
  std::array<std::int32_t, 3> at{};
  std::uint32_t first_link = 0;
  std::uint16_t waits = 0;
  std::uint16_t notifies = 0;
};

/// One run of one task. Times count from `picked_up`.
struct Span {
  Time picked_up = 0;
  std::uint32_t task = 0;
  std::uint32_t worker = 0;
  std::int32_t inputs_ready = 0;
  std::int32_t weights_ready = 0;
  std::int32_t finished = 0;
  std::int32_t signalled = 0;
  std::int32_t weight_wait = 0;  ///< the sum of its waits for pages, all between inputs_ready and weights_ready

  // The loader's lane, which runs ahead: so these may be negative.
  std::int32_t load_start = 0;
  std::int32_t stall_start = 0;  ///< of its longest wait for room in the ring
  std::int32_t stall_end = 0;
  std::int32_t load_end = 0;
  float share_before_stall = 0;  ///< of the task's bytes

  [[nodiscard]] Time ready() const { return picked_up + inputs_ready; }
  /// As it is drawn: after all its waits for weights.
  [[nodiscard]] Time computing() const { return ready() + weight_wait; }
  [[nodiscard]] Time end() const { return picked_up + signalled; }
  [[nodiscard]] Time compute() const { return finished - inputs_ready - weight_wait; }
  bool operator==(const Span&) const = default;
};

struct Step {
  Time start = 0;  ///< of the first worker
  Time end = 0;
  Time kernel = 0;  ///< the launch's duration by CUPTI, or 0
  std::int64_t spans = 0;
};

/// A kernel or a copy, as CUPTI saw it.
struct Activity {
  std::string track;
  std::string name;
  Time start = 0;
  Time end = 0;
};

/// A sample of the DRAM read counter in a separate step, timed from that step's start.
struct DramSample {
  Time start = 0;
  Time end = 0;
  double bytes = 0;
};

/// Where the time of some steps went, with as much of the plan as explains it.
struct Trace {
  Provenance provenance;
  Knobs knobs;
  int workers = 0;
  std::vector<Operator> operators;
  std::vector<EventTensor> event_tensors;
  std::vector<Event> events;
  std::vector<Task> tasks;
  std::vector<std::uint32_t> links;

  std::vector<Step> steps;
  std::vector<Span> spans;  ///< by step, then worker, then time
  std::int64_t dropped = 0;

  std::vector<Activity> activities;
  std::map<std::string, double> counters;
  std::vector<DramSample> dram;
  std::vector<std::string> notices;  ///< what could not be collected, and why

  [[nodiscard]] std::span<const std::uint32_t> waits(std::uint32_t task) const {
    return std::span(links).subspan(tasks[task].first_link, tasks[task].waits);
  }
  [[nodiscard]] std::span<const std::uint32_t> notifies(std::uint32_t task) const {
    return std::span(links).subspan(tasks[task].first_link + tasks[task].waits, tasks[task].notifies);
  }
  [[nodiscard]] const Operator& operator_of(const Span& span) const { return operators[tasks[span.task].op]; }
  [[nodiscard]] bool runs(std::string_view tile) const {
    return std::ranges::count(operators, tile, &Operator::tile) > 0;
  }
  /// An in-data event's signal is the payload's own store, which is the last thing that the tile does.
  [[nodiscard]] Time signal_time(const Span& producer, std::uint32_t event) const {
    return producer.picked_up + (event_tensors[events[event].tensor].in_data ? producer.finished : producer.signalled);
  }
  /// "SM 5", or "rank 1 SM 5"; `brief` makes that "R1 SM 5".
  [[nodiscard]] std::string worker_name(int worker, bool brief = false) const;
  [[nodiscard]] std::string task_name(std::uint32_t task) const;
  [[nodiscard]] std::string event_name(std::uint32_t event) const;

  /// Sorts the spans, and appends them as a step that began at `start`.
  void add_step(std::vector<Span> step_spans, Time start, Time kernel = 0);
};

/// A trace with the plan's names, knobs and dependencies under its target's routing, and no steps yet.
Trace outline(const Plan& symbolic);

/// "batch 1, context 128", "prompt 512, context 512", or for a program "batch 8".
std::string describe_step(const Trace& trace);
/// "H200", "H200, shared by 2 ranks" or "8 x H200".
std::string describe_gpus(const Provenance& origin);

/// The first way in which a trace contradicts itself, or nothing. Analysis and export rely on there being none.
std::optional<std::string> find_contradiction(const Trace& trace);

}  // namespace megaloom::trace
