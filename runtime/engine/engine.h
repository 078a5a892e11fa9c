#pragma once

#include <mutex>

#include "runtime/engine/scheduler.h"

namespace megaloom::runtime {

struct Pace {
  std::size_t most_events = SIZE_MAX;
  /// Of a launch. With 1, `poll` waits for that step, whose outputs stay in `last_bucket()` until the next poll.
  unsigned most_steps = ~0U;
  /// Gives out slots and pages only between launches, so that the batches do not depend on when the host polls.
  bool repeats_exactly = false;
};

/// Serves requests with a language model, which must outlive it. It has the model's rows, KV cache and page table to
/// itself until `yield_cache`. Any thread may submit and cancel while the kernel runs, and while another thread polls.
class Engine {
 public:
  explicit Engine(Model& model);

  /// Refuses a request that could never run. It never waits for a poll.
  void check(const Request& request) const;
  /// A request that passes the check waits until there is room for it.
  RequestId submit(Request request);
  /// The request still gets a last event. One that has ended is ignored.
  void cancel(RequestId id);
  /// Moves requests on, and returns what has happened to them. Nothing runs for long unless this is called. If a step
  /// hung it throws, and the requests that ran end with kFailed.
  std::vector<Event> poll(const Pace& pace = {});

  /// Of one request.
  [[nodiscard]] std::int64_t most_positions() const { return most_positions_; }
  /// Whether any event is still to come.
  [[nodiscard]] bool is_busy() const;
  /// Whether the kernel may be running, so that its streams must not change.
  [[nodiscard]] bool is_launched() const;
  /// Grows with every step, even one within a prompt, which brings no event.
  [[nodiscard]] std::int64_t reports() const;
  [[nodiscard]] Statistics statistics() const;
  [[nodiscard]] const Launcher& last_bucket() const { return *loop_->bucket().ranks().front(); }

  /// For a caller who is about to write the weights or the cache. Refuses while requests are unfinished.
  void yield_cache();
  /// Ends every request, with no events, and frees the memory that serving takes.
  void abandon();

 private:
  void advance(const Pace& pace);

  Model& model_;
  int slots_;
  std::int64_t most_positions_;
  mutable std::mutex mutex_;
  Scheduler scheduler_;
  std::unique_ptr<Loop> loop_;  ///< from the first request on, since it takes memory
  std::int64_t launches_ = 0;
};

}  // namespace megaloom::runtime
