#pragma once

#include <memory>

#include "core/ir/graph.h"
#include "core/reference/decoder.h"
#include "core/reference/weight_source.h"
#include "runtime/launcher/launcher.h"

namespace megaloom {

/// A compiled kernel, for one kind of device.
struct Kernel {
  launcher::Manifest manifest;
  std::string image;
};

/// A model on a device: its weights and its KV cache. Every kernel of that model can run over them.
class Residence {
 public:
  /// `kernel` is any of the model's.
  Residence(launcher::Device& device, const Kernel& kernel, const WeightSource& source,
            const launcher::CacheSize& size);

  /// Fills the cache with seeded noise, as if every sequence had a long past.
  void seed_cache();
  /// The first positions of a sequence in one cache tensor, as [position, heads x head size].
  std::vector<float> read_cache(const Graph& graph, TensorId cache, int sequence, int length);

  [[nodiscard]] launcher::Device& device() const { return device_; }
  [[nodiscard]] const launcher::Weights& weights() const { return weights_; }
  launcher::KvCache& cache() { return cache_; }

 private:
  launcher::Device& device_;
  std::vector<launcher::Manifest::Tensor> tensors_;
  std::unique_ptr<launcher::Module> module_;
  launcher::Weights weights_;
  launcher::KvCache cache_;
};

/// One kernel of a language model, ready to take steps. The residence must outlive it.
class Session : public Decoder {
 public:
  Session(Residence& residence, const Graph& graph, Kernel kernel);

  std::vector<int> step(std::span<const Row> rows) override;
  std::vector<float> logits(int row) override;
  void retire(int sequence) override { residence_.cache().release(sequence); }

  /// Queues the last step again, without waiting for it: what a timer measures.
  void repeat() { launcher_.enqueue(tokens_); }
  launcher::Launcher& launcher() { return launcher_; }

 private:
  void write(const char* input, std::span<const Row> rows, int Row::* field);

  Residence& residence_;
  launcher::Manifest manifest_;
  int64_t vocabulary_;
  std::unique_ptr<launcher::Module> module_;
  launcher::Launcher launcher_;
  int tokens_ = 0;
};

abi::Sampling to_abi(const Sampling& sampling, int position);

/// Throws, before anything is allocated, unless `bytes` fit in `available`.
void require_memory(int64_t bytes, int64_t available, const std::string& device);

}  // namespace megaloom
