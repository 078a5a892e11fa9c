#include "runtime/c/handles.h"

#include <cstddef>

void megaloom_model::borrow_streams(const megaloom_stream* streams) {
  const bool share_gpu = devices.front().ordinal() == devices.back().ordinal();
  for (std::size_t rank = 0; rank < devices.size(); ++rank)
    devices[rank].borrow_stream(streams == nullptr ? nullptr : streams[share_gpu ? 0 : rank]);
}

namespace megaloom::runtime {

// Steps read the caller's settings as the kernel's own record.
static_assert(sizeof(megaloom_sampling) == sizeof(abi::Sampling) &&
              offsetof(megaloom_sampling, seed) == offsetof(abi::Sampling, seed) &&
              offsetof(megaloom_sampling, counter) == offsetof(abi::Sampling, position));

abi::Sampling to_abi(const megaloom_sampling& sampling) {
  return {sampling.temperature, sampling.top_k, sampling.top_p, sampling.counter, sampling.seed};
}

megaloom_status status_of(Failure failure) {
  switch (failure) {
    case Failure::kInput: return MEGALOOM_ERROR_ARGUMENT;
    case Failure::kEnvironment: return MEGALOOM_ERROR_ENVIRONMENT;
    case Failure::kHang: return MEGALOOM_ERROR_HANG;
    case Failure::kFault: return MEGALOOM_ERROR_FAULT;
    default: return MEGALOOM_ERROR_INTERNAL;
  }
}

}  // namespace megaloom::runtime
