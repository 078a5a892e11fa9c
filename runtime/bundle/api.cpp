#include "runtime/bundle/api.h"

#include <array>
#include <cstdio>

#include "runtime/bundle/model.h"
#include "runtime/bundle/require.h"
#include "runtime/bundle/safetensors.h"
#include "runtime/launcher/cuda_driver.h"

namespace {

namespace launcher = megaloom::launcher;
using megaloom::bundle::describe;
using megaloom::bundle::Model;
using megaloom::bundle::require;
using megaloom::bundle::TensorSet;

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
  } catch (const launcher::Error& failure) {
    constexpr std::array kStatuses = {BUNDLE_ERROR_ARGUMENT, BUNDLE_ERROR_ENVIRONMENT, BUNDLE_ERROR_HANG,
                                      BUNDLE_ERROR_FAULT};
    return answer(kStatuses[static_cast<std::size_t>(failure.kind())], failure.what());
  } catch (const std::bad_alloc&) {
    return answer(BUNDLE_ERROR_ENVIRONMENT, "out of host memory");
  } catch (const std::exception& failure) {
    return answer(BUNDLE_ERROR_INTERNAL, failure.what());
  }
}

template <class Work>
bundle_status on_stream(bundle_model* model, bundle_stream stream, bundle_error* error, const Work& work) noexcept {
  return guarded(error, [&] {
    require(model != nullptr, "model is null");
    const launcher::CudaDevice::Visit visit(model->device, stream);
    work(*model->model);
  });
}

/// A kernel that read host memory would fault, and take the process's GPU with it.
void require_on_device(const char* name, const void* data, std::size_t bytes) {
  if (bytes == 0) return;
  for (const std::size_t offset : {std::size_t{0}, bytes - 1}) {
    CUdeviceptr seen = 0;
    const CUresult result = launcher::driver().cuPointerGetAttribute(&seen, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                                                                     reinterpret_cast<CUdeviceptr>(data) + offset);
    require(result == CUDA_SUCCESS, name, " is not ", bytes, " bytes of device memory");
  }
}

void require_on_device(const bundle_buffers& buffers, const bundle_info& info) {
  const std::size_t rows = info.max_tokens;
  require_on_device("token_ids", buffers.token_ids, 4 * rows);
  require_on_device("positions", buffers.positions, 4 * rows);
  require_on_device("sequence_ids", buffers.sequence_ids, 4 * rows);
  require_on_device("sampling", buffers.sampling, sizeof(bundle_sampling) * rows);
  require_on_device("next_tokens", buffers.next_tokens, 4 * rows);
  require_on_device("logits", buffers.logits, 4 * rows * info.logits_stride);
  require_on_device("page_table", buffers.page_table,
                    std::size_t{4} * buffers.page_table_rows * buffers.page_table_stride);
  require_on_device("workspace", buffers.workspace, info.workspace_bytes);
  const std::size_t pool_bytes = std::size_t{2} * buffers.pages * info.kv_heads * info.page_tokens * info.head_dim;
  for (int layer = 0; layer < info.layers; ++layer) {
    require_on_device("a layer's keys", buffers.keys[layer], pool_bytes);
    require_on_device("a layer's values", buffers.values[layer], pool_bytes);
  }
}

void add_device_tensor(const bundle_tensor& tensor, TensorSet& tensors) {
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
  require_on_device(tensor.name, bytes.data(), bytes.size());
  tensors.add(tensor.name, shape, {kTypes.at(tensor.dtype), bytes, true});
}

}  // namespace

bundle_status bundle_get_info(bundle_info* info, bundle_error* error) {
  return guarded(error, [&] {
    require(info != nullptr, "info is null");
    *info = Model::info(describe());
  });
}

bundle_status bundle_create(int32_t device, const bundle_buffers* buffers, bundle_stream stream, bundle_model** model,
                            bundle_error* error) {
  return guarded(error, [&] {
    require(model != nullptr, "model is null");
    *model = nullptr;
    require(buffers != nullptr, "buffers is null");
    const bundle_info info = Model::info(describe());
    require(info.ports == 0, "a program is made with bundle_create_program");
    Model::check(Model::rows_in(*buffers), *buffers, info);
    auto made = std::make_unique<bundle_model>(device);
    const launcher::CudaDevice::Visit visit(made->device, stream);
    require_on_device(*buffers, info);
    made->model = std::make_unique<Model>(made->device, describe(), info, Model::rows_in(*buffers), *buffers);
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

bundle_status bundle_create_program(int32_t device, void* const* ports, void* workspace, int64_t workspace_bytes,
                                    bundle_stream stream, bundle_model** model, bundle_error* error) {
  return guarded(error, [&] {
    require(model != nullptr, "model is null");
    *model = nullptr;
    require(ports != nullptr, "ports is null");
    const megaloom::bundle::Description description = describe();
    const bundle_info info = Model::info(description);
    require(info.ports > 0, "a language model is made with bundle_create");
    const launcher::Bindings rows = Model::rows_in(description, ports);
    const bundle_buffers buffers = {.workspace = workspace, .workspace_bytes = workspace_bytes};
    Model::check(rows, buffers, info);
    auto made = std::make_unique<bundle_model>(device);
    const launcher::CudaDevice::Visit visit(made->device, stream);
    require_on_device("workspace", workspace, info.workspace_bytes);
    for (const bundle_port& port : description.ports)
      require_on_device(port.name, *ports++, megaloom::bundle::row_bytes(port) * info.max_tokens);
    made->model = std::make_unique<Model>(made->device, description, info, rows, buffers);
    *model = made.release();
  });
}

void bundle_destroy(bundle_model* model) {
  const std::unique_ptr<bundle_model> owner(model);
  on_stream(model, nullptr, nullptr, [&](Model& /*going*/) { model->model.reset(); });
}

bundle_status bundle_load_safetensors(bundle_model* model, const char* path, bundle_stream stream,
                                      bundle_error* error) {
  return on_stream(model, stream, error, [&](Model& own) {
    require(path != nullptr, "path is null");
    own.load(megaloom::bundle::map_safetensors(path));
  });
}

bundle_status bundle_load_tensors(bundle_model* model, const bundle_tensor* tensors, int32_t count,
                                  bundle_stream stream, bundle_error* error) {
  return on_stream(model, stream, error, [&](Model& own) {
    require(tensors != nullptr && count > 0, "tensors is null or empty");
    TensorSet all;
    for (const bundle_tensor& tensor : std::span(tensors, count)) add_device_tensor(tensor, all);
    own.load(std::move(all));
  });
}

bundle_status bundle_load_random(bundle_model* model, bundle_stream stream, bundle_error* error) {
  return on_stream(model, stream, error, [](Model& own) { own.load_random(); });
}

bundle_status bundle_step(bundle_model* model, int32_t tokens, int32_t sequences, bundle_stream stream,
                          bundle_error* error) {
  return on_stream(model, stream, error, [&](Model& own) { own.step(tokens, sequences); });
}

bundle_status bundle_run(bundle_model* model, int32_t tokens, int32_t sequence_tokens, bundle_stream stream,
                         bundle_error* error) {
  return on_stream(model, stream, error, [&](Model& own) { own.run(tokens, sequence_tokens); });
}

bundle_status bundle_prefill(bundle_model* model, const int32_t* prompt, int32_t length, int32_t sequence,
                             int32_t first_position, const bundle_sampling* sampling, int32_t* last_row,
                             bundle_stream stream, bundle_error* error) {
  return on_stream(model, stream, error, [&](Model& own) {
    require(prompt != nullptr && length > 0, "prompt is null or empty");
    require(last_row != nullptr, "last_row is null");
    *last_row = own.prefill({prompt, static_cast<std::size_t>(length)}, sequence, first_position,
                            megaloom::bundle::to_abi(sampling != nullptr ? *sampling : bundle_sampling{}));
  });
}

bundle_status bundle_check(bundle_model* model, bundle_stream stream, bundle_error* error) {
  return on_stream(model, stream, error, [](Model& own) { own.finish(); });
}

bundle_status bundle_generate(bundle_model* model, bundle_request* requests, int32_t count, bundle_on_token on_token,
                              void* user, bundle_stream stream, bundle_error* error) {
  return on_stream(model, stream, error, [&](Model& own) {
    require(requests != nullptr && count > 0, "requests is null or empty");
    own.generate({requests, static_cast<std::size_t>(count)},
                 [&](int request, int token) { return on_token == nullptr || on_token(user, request, token) == 0; });
  });
}
