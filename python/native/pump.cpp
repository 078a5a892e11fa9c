#include "pump.h"

#include <algorithm>
#include <utility>

#include "manifest/error.h"

namespace megaloom::python {

Pump::Pump(runtime::Engine& engine, runtime::Pace pace, std::chrono::duration<double> patience)
    : engine_(engine), pace_(pace), patience_(patience) {}

runtime::RequestId Pump::submit(runtime::Request request) {
  engine_.check(request);
  const std::scoped_lock lock(mutex_);
  give(std::move(request));
  return next_id_++;  // as the engine will count
}

void Pump::cancel(runtime::RequestId id) {
  const std::scoped_lock lock(mutex_);
  give(id);
}

void Pump::give(Order order) {
  orders_.push_back(std::move(order));
  if (!std::exchange(is_busy_, true)) last_sign_of_life_ = Clock::now();
  has_orders_.notify_one();
}

std::vector<runtime::Event> Pump::take(std::size_t most, Clock::duration wait) {
  std::unique_lock lock(mutex_);
  // Judged before the wait and confirmed after it, so that a pause of this process is not taken for the device's.
  const auto is_overdue = [this] { return is_busy_ && Clock::now() - last_sign_of_life_ > patience_; };
  const bool was_overdue = is_overdue();
  if (!has_news_.wait_for(lock, wait, [this] { return failure_ || !events_.empty(); }) && was_overdue && is_overdue()) {
    is_stuck_ = true;
    throw Error(Failure::kFault, concat("the kernel hung: the GPU has finished no step for ", patience_.count(), " s"));
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  const auto end = events_.begin() + static_cast<std::ptrdiff_t>(std::min(most, events_.size()));
  std::vector<runtime::Event> taken(events_.begin(), end);
  events_.erase(events_.begin(), end);
  return taken;
}

runtime::Statistics Pump::statistics() const {
  const std::scoped_lock lock(mutex_);
  return statistics_;
}

bool Pump::is_stuck() const {
  const std::scoped_lock lock(mutex_);
  return is_stuck_;
}

void Pump::run(const std::stop_token& stop) {
  // It spins while requests run, since a sleep takes longer than a short step may spare.
  for (; !stop.stop_requested(); std::this_thread::yield()) {
    std::unique_lock lock(mutex_);
    if (!has_orders_.wait(lock, stop, [this] { return is_busy_ && !is_stuck_; })) return;
    std::vector<Order> orders = std::exchange(orders_, {});
    lock.unlock();
    try {
      turn(std::move(orders));
    } catch (...) {
      lock.lock();
      failure_ = std::current_exception();
      last_sign_of_life_ = Clock::now();
      has_news_.notify_one();
    }
  }
}

void Pump::turn(std::vector<Order> orders) {
  for (Order& order : orders) {
    if (auto* request = std::get_if<runtime::Request>(&order)) {
      engine_.submit(std::move(*request));
    } else {
      engine_.cancel(std::get<runtime::RequestId>(order));
    }
  }
  const std::vector<runtime::Event> events = engine_.poll(pace_);
  const std::scoped_lock lock(mutex_);
  if (const std::int64_t reports = engine_.reports(); std::exchange(reports_, reports) != reports)
    last_sign_of_life_ = Clock::now();
  statistics_ = engine_.statistics();
  is_busy_ = engine_.is_busy() || !orders_.empty();
  if (events.empty()) return;
  events_.insert(events_.end(), events.begin(), events.end());
  has_news_.notify_one();
}

}  // namespace megaloom::python
