#pragma once

#include "runtime/bundle/buffers.h"
#include "runtime/bundle/tensor_set.h"
#include "runtime/kernel/team.h"

namespace megaloom::bundle {

/// The buckets' kernels over the caller's buffers, on every rank. The devices must outlive it.
class Model {
 public:
  /// One token of a step.
  struct Row {
    int token;
    int position;
    int sequence;
    abi::Sampling sampling;
  };

  static bundle_info info(const Description& description);

  /// The buffers have been checked.
  Model(GuestDevices& devices, Description description, const bundle_info& info,
        std::span<const bundle_buffers> buffers);

  void load(TensorSet tensors);
  void load_random();
  void step(int tokens, int sequences) { bucket_for(tokens, sequences).enqueue_directly(tokens); }
  /// Writes the rows first.
  void step(std::span<const Row> rows, int sequences);
  void run(int tokens, int sequence_tokens);
  /// Returns the last token's row.
  int prefill(std::span<const int> prompt, int sequence, int first_position, const abi::Sampling& sampling);
  void finish();

  void require_ready(bool as_program) const;
  void set_pages(int sequence, const std::vector<int>& pages);
  /// Of the first rows. Waits for the queued steps.
  std::vector<int> next_tokens(int rows);

  [[nodiscard]] const Description& description() const { return description_; }
  [[nodiscard]] const std::vector<runtime::Team>& buckets() const { return buckets_; }
  // These two are the first rank's.
  [[nodiscard]] runtime::Device& device() const { return ranks_.front().device; }
  [[nodiscard]] const runtime::CacheView& cache() const { return ranks_.front().cache; }

 private:
  struct Rank {
    Rank(GuestDevice& own, const bundle_buffers& given, runtime::CacheView view, const Manifest& manifest)
        : device(own), buffers(given), cache(std::move(view)), weights(own, manifest) {}

    GuestDevice& device;
    bundle_buffers buffers;
    runtime::CacheView cache;
    runtime::Weights weights;
    std::vector<std::unique_ptr<runtime::Module>> modules;
    std::deque<runtime::Launcher> launchers;
  };

  void load_from(const runtime::WeightProvider& provider);
  runtime::Team& bucket_for(int tokens, int sequences);

  Description description_;
  std::vector<Manifest> manifests_;
  std::deque<Rank> ranks_;
  std::vector<runtime::Team> buckets_;
  bool has_weights_ = false;
};

/// Takes a top_p of 0 for 1, and refuses nonsense.
abi::Sampling to_abi(const bundle_sampling& sampling);

}  // namespace megaloom::bundle

struct bundle_model {
  explicit bundle_model(std::span<const bundle_buffers> ranks) : devices(ranks) {}

  megaloom::bundle::GuestDevices devices;
  std::unique_ptr<megaloom::bundle::Model> model;
};
