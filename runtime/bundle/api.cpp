#include "runtime/bundle/api.h"

#include <array>
#include <cstdio>

#include "manifest/error.h"
#include "runtime/bundle/generate.h"
#include "runtime/bundle/safetensors.h"

namespace {

using megaloom::require;
using megaloom::bundle::describe;
using megaloom::bundle::Model;
using megaloom::bundle::TensorSet;

bundle_status status_of(megaloom::Failure failure) {
  switch (failure) {
    case megaloom::Failure::kInput: return BUNDLE_ERROR_ARGUMENT;
    case megaloom::Failure::kEnvironment: return BUNDLE_ERROR_ENVIRONMENT;
    case megaloom::Failure::kHang: return BUNDLE_ERROR_HANG;
    case megaloom::Failure::kFault: return BUNDLE_ERROR_FAULT;
    default: return BUNDLE_ERROR_INTERNAL;
  }
}

/// No exception may cross into C.
template <class Work>
bundle_status guarded(bundle_error* error, const Work& work) noexcept {
  const auto answer = [error](bundle_status status, const char* message) {
    if (error != nullptr) std::snprintf(error->message, sizeof error->message, "%s", message);
    return status;
  };
  try {
    work();
    return answer(BUNDLE_OK, "");
  } catch (const megaloom::Error& failure) {
    return answer(status_of(failure.failure()), failure.what());
  } catch (const std::bad_alloc&) {
    return answer(BUNDLE_ERROR_ENVIRONMENT, "out of host memory");
  } catch (const std::exception& failure) {
    return answer(BUNDLE_ERROR_INTERNAL, failure.what());
  }
}

template <class Work>
bundle_status on_streams(bundle_model* model, const bundle_stream* streams, bundle_error* error,
                         const Work& work) noexcept {
  return guarded(error, [&] {
    require(model != nullptr, "model is null");
    model->devices.borrow_streams(streams);
    work(*model->model);
  });
}

void add_device_tensor(const bundle_tensor& tensor, megaloom::bundle::GuestDevices& devices, TensorSet& tensors) {
  require(tensor.name != nullptr, "a tensor's name is null");
  require(tensor.data != nullptr, tensor.name, " is null");
  require(tensor.dtype >= BUNDLE_BFLOAT16 && tensor.dtype <= BUNDLE_FLOAT32, tensor.name, " has no known dtype");
  require(tensor.rank >= 0 && tensor.rank <= 8, tensor.name, " has rank ", tensor.rank, "; the most is 8");
  require(reinterpret_cast<std::uintptr_t>(tensor.data) % (tensor.dtype == BUNDLE_FLOAT32 ? 4 : 2) == 0, tensor.name,
          " is not aligned to its dtype");
  constexpr std::array kTypes = {megaloom::abi::kSourceBf16, megaloom::abi::kSourceF16, megaloom::abi::kSourceF32};
  const TensorSet::Shape shape(tensor.shape, tensor.shape + tensor.rank);
  const std::span bytes(static_cast<const std::byte*>(tensor.data),
                        TensorSet::size_of(tensor.name, shape, kTypes.at(tensor.dtype)));
  for (const auto& device : devices) device.require_reach(tensor.name, bytes.data(), bytes.size());
  tensors.add(tensor.name, shape, {kTypes.at(tensor.dtype), bytes, true});
}

}  // namespace

bundle_status bundle_get_info(bundle_info* info, bundle_error* error) {
  return guarded(error, [&] {
    require(info != nullptr, "info is null");
    *info = Model::info(describe());
  });
}

bundle_status bundle_create(const bundle_buffers* buffers, const bundle_stream* streams, bundle_model** model,
                            bundle_error* error) {
  return guarded(error, [&] {
    require(model != nullptr, "model is null");
    *model = nullptr;
    require(buffers != nullptr, "buffers is null");
    const megaloom::bundle::Description description = describe();
    const bundle_info info = Model::info(description);
    const std::span ranks(buffers, info.ranks);
    check_buffers(description, info, ranks);
    auto made = std::make_unique<bundle_model>(ranks);
    made->devices.borrow_streams(streams);
    check_reach(description, info, ranks, made->devices);
    made->model = std::make_unique<Model>(made->devices, description, info, ranks);
    *model = made.release();
  });
}

bundle_status bundle_get_port(int32_t index, bundle_port* port, bundle_error* error) {
  return guarded(error, [&] {
    const std::vector<bundle_port> ports = describe().ports;
    require(port != nullptr, "port is null");
    require(index >= 0 && index < std::ssize(ports), "there is no port ", index, " among ", ports.size());
    *port = ports[index];
  });
}

void bundle_destroy(bundle_model* model) { delete model; }

bundle_status bundle_load_safetensors(bundle_model* model, const char* path, const bundle_stream* streams,
                                      bundle_error* error) {
  return on_streams(model, streams, error, [&](Model& own) {
    require(path != nullptr, "path is null");
    own.load(megaloom::bundle::map_safetensors(path));
  });
}

bundle_status bundle_load_tensors(bundle_model* model, const bundle_tensor* tensors, int32_t count,
                                  const bundle_stream* streams, bundle_error* error) {
  return on_streams(model, streams, error, [&](Model& own) {
    require(tensors != nullptr && count > 0, "tensors is null or empty");
    TensorSet all;
    for (const bundle_tensor& tensor : std::span(tensors, count)) add_device_tensor(tensor, model->devices, all);
    own.load(std::move(all));
  });
}

bundle_status bundle_load_random(bundle_model* model, const bundle_stream* streams, bundle_error* error) {
  return on_streams(model, streams, error, [](Model& own) { own.load_random(); });
}

bundle_status bundle_step(bundle_model* model, int32_t tokens, int32_t sequences, const bundle_stream* streams,
                          bundle_error* error) {
  return on_streams(model, streams, error, [&](Model& own) { own.step(tokens, sequences); });
}

bundle_status bundle_run(bundle_model* model, int32_t tokens, int32_t sequence_tokens, const bundle_stream* streams,
                         bundle_error* error) {
  return on_streams(model, streams, error, [&](Model& own) { own.run(tokens, sequence_tokens); });
}

bundle_status bundle_prefill(bundle_model* model, const int32_t* prompt, int32_t length, int32_t sequence,
                             int32_t first_position, const bundle_sampling* sampling, int32_t* last_row,
                             const bundle_stream* streams, bundle_error* error) {
  return on_streams(model, streams, error, [&](Model& own) {
    require(prompt != nullptr && length > 0, "prompt is null or empty");
    require(last_row != nullptr, "last_row is null");
    *last_row = own.prefill({prompt, static_cast<std::size_t>(length)}, sequence, first_position,
                            megaloom::bundle::to_abi(sampling != nullptr ? *sampling : bundle_sampling{}));
  });
}

bundle_status bundle_check(bundle_model* model, const bundle_stream* streams, bundle_error* error) {
  return on_streams(model, streams, error, [](Model& own) { own.finish(); });
}

bundle_status bundle_generate(bundle_model* model, bundle_request* requests, int32_t count, bundle_on_token on_token,
                              void* user, const bundle_stream* streams, bundle_error* error) {
  return on_streams(model, streams, error, [&](Model& own) {
    require(requests != nullptr && count > 0, "requests is null or empty");
    megaloom::bundle::generate(own, {requests, static_cast<std::size_t>(count)}, [&](int request, int token) {
      return on_token == nullptr || on_token(user, request, token) == 0;
    });
  });
}
