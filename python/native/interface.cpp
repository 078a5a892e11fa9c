// What megaloom/engine.py calls. It is private to the package, and has the structs and the statuses of runtime/c/api.h.

#include "kept_handlers.h"
#include "open.h"
#include "pump.h"
#include "runtime/c/handles.h"

using namespace megaloom;
using runtime::guarded;

struct PumpedEngine {
  PumpedEngine(std::shared_ptr<runtime::Engine> opened, unsigned most_steps, double patience)
      : engine(std::move(opened)), pump(*engine, {.most_steps = most_steps}, std::chrono::duration<double>(patience)) {}

  std::shared_ptr<runtime::Engine> engine;
  python::Pump pump;
};

extern "C" {
#pragma GCC visibility push(default)

megaloom_status engine_check(const char* settings, megaloom_error* error) {
  return guarded(error, [&] { python::check_model(settings); });
}

megaloom_status engine_open(const char* settings, uint32_t steps_per_launch, double patience_seconds,
                            PumpedEngine** opened, int64_t* context, megaloom_error* error) {
  return guarded(error, [&] {
    const python::KeptHandlers handlers;
    *opened = new PumpedEngine(python::open_engine(settings), steps_per_launch, patience_seconds);
    *context = (*opened)->engine->most_positions();
  });
}

megaloom_status engine_close(PumpedEngine* own, megaloom_error* error) {
  return guarded(error, [&] {
    if (!own->pump.is_stuck()) delete own;
  });
}

megaloom_status engine_submit(PumpedEngine* own, const megaloom_submission* submission, int64_t* request,
                              megaloom_error* error) {
  return guarded(error, [&] { *request = own->pump.submit(runtime::request_of(*submission)); });
}

megaloom_status engine_cancel(PumpedEngine* own, int64_t request, megaloom_error* error) {
  return guarded(error, [&] { own->pump.cancel(request); });
}

megaloom_status engine_take(PumpedEngine* own, megaloom_event* events, int32_t capacity, int32_t* count,
                            int32_t wait_ms, megaloom_error* error) {
  return guarded(error, [&] {
    *count = 0;
    for (const runtime::Event& event : own->pump.take(capacity, std::chrono::milliseconds(wait_ms)))
      events[(*count)++] = runtime::to_c(event);
  });
}

megaloom_status engine_statistics(PumpedEngine* own, megaloom_statistics* statistics, megaloom_error* error) {
  return guarded(error, [&] { *statistics = runtime::to_c(own->pump.statistics()); });
}

#pragma GCC visibility pop
}
