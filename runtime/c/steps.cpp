// The calls that load weights and take single steps.

#include <array>

#include "runtime/c/handles.h"
#include "runtime/files/checkpoint.h"

namespace {

using namespace megaloom;
using namespace megaloom::runtime;

void add_device_tensor(const megaloom_tensor& tensor, const megaloom_model& model, Checkpoint& checkpoint) {
  require(tensor.name != nullptr, "a tensor's name is null");
  require(tensor.data != nullptr, tensor.name, " is null");
  require(tensor.dtype >= MEGALOOM_BFLOAT16 && tensor.dtype <= MEGALOOM_UINT8, tensor.name, " has no known dtype");
  require(tensor.rank >= 0 && tensor.rank <= 8, tensor.name, " has rank ", tensor.rank, "; the most is 8");
  const std::string type = std::array{"BF16", "F16", "F32", "I32", "F8_E4M3", "U8"}.at(tensor.dtype);
  require(address_of(tensor.data) % bytes_of(tensor.name, type, {}) == 0, tensor.name, " is not aligned to its dtype");
  const std::vector<std::int64_t> shape(tensor.shape, tensor.shape + tensor.rank);
  const std::span bytes(static_cast<const std::byte*>(tensor.data), bytes_of(tensor.name, type, shape));
  for (const CudaDevice& device : model.devices) device.require_reach(tensor.name, bytes.data(), bytes.size());
  checkpoint.add({{type, shape, bytes}, tensor.name, "", true});
}

void load_checkpoint(Model& model, const Checkpoint& checkpoint) {
  checkpoint.check(model.manifest().weights);
  model.load(checkpoint.provider());
}

}  // namespace

megaloom_status megaloom_load_safetensors(megaloom_model* model, const char* path, const megaloom_stream* streams,
                                          megaloom_error* error) {
  return exclusively(model, streams, error, [&](Model& own) {
    require(path != nullptr, "path is null");
    check_config(path, own.package().checkpoint);
    load_checkpoint(own, Checkpoint::open(path, own.package().checkpoint));
  });
}

megaloom_status megaloom_load_tensors(megaloom_model* model, const megaloom_tensor* tensors, int32_t count,
                                      const megaloom_stream* streams, megaloom_error* error) {
  return exclusively(model, streams, error, [&](Model& own) {
    require(tensors != nullptr && count > 0, "tensors is null or empty");
    Checkpoint checkpoint(own.package().checkpoint);
    for (const megaloom_tensor& tensor : std::span(tensors, count)) add_device_tensor(tensor, *model, checkpoint);
    load_checkpoint(own, checkpoint);
  });
}

megaloom_status megaloom_load_random(megaloom_model* model, const megaloom_stream* streams, megaloom_error* error) {
  return exclusively(model, streams, error, [](Model& own) {
    own.load(random_weights());
    if (own.drafter() != nullptr) own.drafter()->load(random_weights());
  });
}

megaloom_status megaloom_load_draft(megaloom_model* model, const char* path, const char* model_path,
                                    const megaloom_stream* streams, megaloom_error* error) {
  return exclusively(model, streams, error, [&](Model& own) {
    require(own.drafter() != nullptr, "these kernels were exported without a draft model");
    if (path == nullptr) return own.drafter()->load(random_weights());
    const CheckpointRules& rules = own.drafter()->package().checkpoint;
    check_config(path, rules);
    Checkpoint checkpoint = Checkpoint::open(path, rules);
    if (model_path != nullptr) checkpoint.borrow(Checkpoint::open(model_path, own.package().checkpoint));
    load_checkpoint(*own.drafter(), checkpoint);
  });
}

megaloom_status megaloom_step(megaloom_model* model, int32_t tokens, int32_t sequences, const megaloom_stream* streams,
                              megaloom_error* error) {
  return exclusively(model, streams, error, [&](Model& own) { own.step(tokens, sequences); });
}

megaloom_status megaloom_run(megaloom_model* model, int32_t tokens, int32_t sequence_tokens,
                             const megaloom_stream* streams, megaloom_error* error) {
  return exclusively(model, streams, error, [&](Model& own) { own.run(tokens, sequence_tokens); });
}

megaloom_status megaloom_prefill(megaloom_model* model, const int32_t* prompt, int32_t length, int32_t sequence,
                                 int32_t first_position, const megaloom_sampling* sampling, int32_t* last_row,
                                 const megaloom_stream* streams, megaloom_error* error) {
  return exclusively(model, streams, error, [&](Model& own) {
    require(prompt != nullptr && length > 0, "prompt is null or empty");
    require(last_row != nullptr, "last_row is null");
    const auto settings = to_abi(sampling != nullptr ? *sampling : megaloom_sampling{});
    check_sampling(settings, "sampling");
    *last_row = own.prefill({prompt, static_cast<std::size_t>(length)}, sequence, first_position, settings);
  });
}

megaloom_status megaloom_check(megaloom_model* model, const megaloom_stream* streams, megaloom_error* error) {
  return exclusively(model, streams, error, [](Model& own) { own.finish(); });
}

megaloom_status megaloom_set_wait_limit(megaloom_model* model, double seconds, megaloom_error* error) {
  return guarded(error, [&] {
    require(model != nullptr, "model is null");
    model->model->set_wait_limit(seconds);
  });
}
