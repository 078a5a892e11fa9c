#include "runtime/engine/engine.h"

#include <algorithm>

#include "manifest/error.h"

namespace megaloom::runtime {

Engine::Engine(Model& model)
    : model_(model),
      slots_(std::min(model.cache().sequences, model.package().max_sequences)),
      most_positions_(std::min<std::int64_t>(
          model.cache().context, std::int64_t{model.cache().table.pages} * model.manifest().kv_page_tokens)),
      scheduler_(slots_, model.manifest().batch, model.cache()) {}

void Engine::check(const Request& request) const {
  const Package& package = model_.package();
  model_.require_serving();
  require(package.generation_refusal.empty(), package.generation_refusal);
  request.check(model_.manifest().vocabulary, most_positions_);
  const std::size_t stops = request.stop_tokens.size() + (request.ignores_eos ? 0 : package.stop_tokens.size());
  require(stops <= abi::kMostStops, request.name, ": has ", stops, " stop tokens, with the model's; the most is ",
          abi::kMostStops);
}

RequestId Engine::submit(Request request) {
  check(request);
  const Package& package = model_.package();
  request.repetition_penalty = request.repetition_penalty.value_or(package.repetition_penalty);
  // A recurrent state is known only at its sequence's end, so no page holds what a prefix would need.
  if (has_recurrent_state(model_.manifest().pools)) request.shares_prefix = false;
  if (!request.ignores_eos) std::ranges::copy(package.stop_tokens, std::back_inserter(request.stop_tokens));
  const std::scoped_lock lock(mutex_);
  return scheduler_.add(std::move(request));
}

void Engine::cancel(RequestId id) {
  const std::scoped_lock lock(mutex_);
  scheduler_.cancel(id, loop_.get());
}

std::vector<Event> Engine::poll(const Pace& pace) {
  const std::scoped_lock lock(mutex_);
  try {
    if (scheduler_.has_requests()) advance(pace);
  } catch (const Error& error) {
    if (loop_) scheduler_.read_reports(*loop_);  // those of the steps before
    loop_.reset();
    scheduler_.fail(error.failure() != Failure::kHang);
    throw;
  }
  return scheduler_.take_events(pace.most_events);
}

void Engine::advance(const Pace& pace) {
  if (!loop_) loop_ = std::make_unique<Loop>(model_, slots_, most_positions_);
  const bool is_running = loop_->is_running();
  scheduler_.read_reports(*loop_);
  if (!is_running || !pace.repeats_exactly) scheduler_.assign(*loop_);
  if (is_running || !scheduler_.has_requests()) return;
  loop_->launch(pace.most_steps, pace.repeats_exactly);
  ++launches_;
  if (pace.most_steps == 1) loop_->wait();
  scheduler_.read_reports(*loop_);
}

bool Engine::is_busy() const {
  const std::scoped_lock lock(mutex_);
  return scheduler_.has_requests() || scheduler_.has_events();
}

bool Engine::is_launched() const {
  const std::scoped_lock lock(mutex_);
  return loop_ && loop_->is_launched();
}

std::int64_t Engine::reports() const {
  const std::scoped_lock lock(mutex_);
  return scheduler_.reports();
}

Statistics Engine::statistics() const {
  const std::scoped_lock lock(mutex_);
  Statistics all = scheduler_.statistics();
  all.launches = launches_;
  return all;
}

void Engine::yield_cache() {
  const std::scoped_lock lock(mutex_);
  require(!scheduler_.has_requests(), "submitted requests are using the model; poll until they have ended");
  if (loop_) loop_->wait();
  scheduler_.forget_prefixes();
}

void Engine::abandon() {
  const std::scoped_lock lock(mutex_);
  loop_.reset();
  scheduler_.fail(true);
  scheduler_.take_events(SIZE_MAX);
}

}  // namespace megaloom::runtime
