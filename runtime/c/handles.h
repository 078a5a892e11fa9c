#pragma once

// What lies behind the C interface's pointers, and the rule that no exception crosses into C.

#include <cstdio>

#include "runtime/c/api.h"
#include "runtime/device/cuda_device.h"
#include "runtime/engine/engine.h"

struct megaloom_package {
  std::shared_ptr<const megaloom::Package> contents;
};

struct megaloom_model {
  /// One for each GPU, or null.
  void borrow_streams(const megaloom_stream* streams);

  std::deque<megaloom::runtime::CudaDevice> devices;  ///< of each rank, even where they are one GPU
  std::optional<megaloom::runtime::Model> model;
  std::optional<megaloom::runtime::Engine> engine;
};

namespace megaloom::runtime {

/// The one that was exported with this library. Megaloom's own library has none, and refuses.
std::shared_ptr<const Package> linked_package();

abi::Sampling to_abi(const megaloom_sampling& sampling);
Request request_of(const megaloom_submission& given);
megaloom_event to_c(const Event& event);
megaloom_statistics to_c(const Statistics& statistics);

megaloom_status status_of(Failure failure);

template <class Work>
megaloom_status guarded(megaloom_error* error, const Work& work) noexcept {
  const auto answer = [error](megaloom_status status, const char* message) {
    if (error != nullptr) std::snprintf(error->message, sizeof error->message, "%s", message);
    return status;
  };
  try {
    work();
    return answer(MEGALOOM_OK, "");
  } catch (const Error& failure) {
    return answer(status_of(failure.failure()), failure.what());
  } catch (const std::bad_alloc&) {
    return answer(MEGALOOM_ERROR_ENVIRONMENT, "out of host memory");
  } catch (const std::exception& failure) {
    return answer(MEGALOOM_ERROR_INTERNAL, failure.what());
  }
}

/// For a call that has the model to itself.
template <class Work>
megaloom_status exclusively(megaloom_model* model, const megaloom_stream* streams, megaloom_error* error,
                            const Work& work) noexcept {
  return guarded(error, [&] {
    require(model != nullptr, "model is null");
    model->engine->yield_cache();
    model->borrow_streams(streams);
    work(*model->model);
  });
}

}  // namespace megaloom::runtime
