#pragma once

#include <chrono>
#include <condition_variable>
#include <thread>
#include <variant>

#include "runtime/engine/engine.h"

namespace megaloom::python {

/// Polls an engine on a thread of its own, so that the kernel never waits for Python's lock, and no call here waits for
/// a step. Any thread may call. The engine must be new, and outlive it.
class Pump {
 public:
  using Clock = std::chrono::steady_clock;

  /// A device that reports no step for the time of `patience` counts as lost.
  Pump(runtime::Engine& engine, runtime::Pace pace, std::chrono::duration<double> patience);

  runtime::RequestId submit(runtime::Request request);
  void cancel(runtime::RequestId id);
  /// Throws what a poll threw, before the ends of the requests that it failed. After Failure::kFault none may come.
  std::vector<runtime::Event> take(std::size_t most, Clock::duration wait);
  /// As of the last poll.
  [[nodiscard]] runtime::Statistics statistics() const;
  /// Whether the device is lost while it runs, so that to destroy this or the engine would take forever.
  [[nodiscard]] bool is_stuck() const;

 private:
  /// A request to submit, or one to cancel.
  using Order = std::variant<runtime::Request, runtime::RequestId>;

  void give(Order order);
  void run(const std::stop_token& stop);
  void turn(std::vector<Order> orders);

  runtime::Engine& engine_;
  runtime::Pace pace_;
  std::chrono::duration<double> patience_;

  mutable std::mutex mutex_;
  std::condition_variable_any has_orders_;
  std::condition_variable has_news_;
  std::vector<Order> orders_;
  std::deque<runtime::Event> events_;
  std::exception_ptr failure_;
  runtime::Statistics statistics_ = engine_.statistics();
  runtime::RequestId next_id_ = 0;
  std::int64_t reports_ = 0;
  bool is_busy_ = false;
  bool is_stuck_ = false;
  Clock::time_point last_sign_of_life_;
  std::jthread thread_{[this](const std::stop_token& stop) { run(stop); }};
};

}  // namespace megaloom::python
