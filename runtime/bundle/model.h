#pragma once

#include "runtime/bundle/api.h"
#include "runtime/bundle/description.h"
#include "runtime/bundle/tensor_set.h"
#include "runtime/launcher/cuda_device.h"
#include "runtime/launcher/launcher.h"

namespace megaloom::bundle {

/// Hands out the caller's workspace until that is closed, and device memory of its own after.
class GuestDevice : public launcher::CudaDevice {
 public:
  static constexpr std::int64_t kAlignment = 256;
  using CudaDevice::CudaDevice;

  void open_workspace(launcher::Address start, std::int64_t bytes);
  void close_workspace() { is_open_ = false; }
  launcher::Address allocate(std::size_t bytes) override;
  void release(launcher::Address address) noexcept override;

 private:
  launcher::Address start_ = 0;
  launcher::Address next_ = 0;
  launcher::Address end_ = 0;
  bool is_open_ = false;
};

/// The buckets' kernels over the caller's buffers. It lives and works only during a visit to its device.
class Model {
 public:
  static bundle_info info(const Description& description);
  /// Where the caller keeps a language model's rows, or a program's.
  static launcher::Bindings rows_in(const bundle_buffers& buffers);
  static launcher::Bindings rows_in(const Description& description, void* const* ports);
  /// Refuses null, misaligned and too small buffers. A program has only the workspace among `buffers`.
  static void check(const launcher::Bindings& rows, const bundle_buffers& buffers, const bundle_info& info);

  Model(GuestDevice& device, Description description, const bundle_info& info, const launcher::Bindings& rows,
        const bundle_buffers& buffers);

  void load(TensorSet tensors);
  void load_random();
  void step(int tokens, int sequences) { bucket_for(tokens, sequences).enqueue_directly(tokens); }
  void run(int tokens, int sequence_tokens);
  /// Returns the last token's row.
  int prefill(std::span<const int> prompt, int sequence, int first_position, const abi::Sampling& sampling);
  void generate(std::span<bundle_request> requests, const std::function<bool(int request, int token)>& goes_on);
  void finish();

  [[nodiscard]] const std::vector<std::unique_ptr<launcher::Launcher>>& buckets() const { return launchers_; }

 private:
  void load_from(const launcher::WeightProvider& provider);
  void require_ready(bool as_program) const;
  launcher::Launcher& bucket_for(int tokens, int sequences);

  GuestDevice& device_;
  Description description_;
  bundle_buffers buffers_;
  std::vector<launcher::Manifest> manifests_;
  launcher::CacheView cache_;
  std::vector<std::unique_ptr<launcher::Module>> modules_;
  launcher::Weights weights_;
  bool has_weights_ = false;
  std::vector<std::unique_ptr<launcher::Launcher>> launchers_;
};

/// Takes a top_p of 0 for 1, and refuses nonsense.
abi::Sampling to_abi(const bundle_sampling& sampling);

}  // namespace megaloom::bundle

struct bundle_model {
  explicit bundle_model(int ordinal) : device(ordinal) {}

  megaloom::bundle::GuestDevice device;
  std::unique_ptr<megaloom::bundle::Model> model;
};
