#pragma once

#include <deque>
#include <memory>

#include "core/ir/graph.h"
#include "core/reference/decoder.h"
#include "core/reference/weight_source.h"
#include "runtime/launcher/team.h"

namespace megaloom {

/// A compiled kernel, for one kind of device.
struct Kernel {
  launcher::Manifest manifest;
  std::string image;
};

/// A model on a device and its peers: each rank's weights and KV cache. Every kernel of that model can run over them.
class Residence {
 public:
  /// `kernel` is any of the model's.
  Residence(launcher::Device& device, const Kernel& kernel, const WeightSource& source,
            const launcher::CacheSize& size);

  /// Fills the cache with seeded noise, as if every sequence had a long past.
  void seed_cache();
  /// The first positions of a sequence in one cache tensor, as [position, heads x head size].
  std::vector<float> read_cache(const Graph& graph, TensorId cache, int sequence, int length);

  [[nodiscard]] int ranks() const { return static_cast<int>(ranks_.size()); }
  [[nodiscard]] launcher::Device& device(int rank = 0) const { return ranks_[rank].device; }
  [[nodiscard]] const launcher::Weights& weights(int rank = 0) const { return ranks_[rank].weights; }
  launcher::KvCache& cache(int rank = 0) { return ranks_[rank].cache; }

 private:
  struct Rank {
    Rank(launcher::Device& own, const Kernel& kernel, const launcher::CacheSize& size)
        : device(own),
          module(own.load(kernel.image)),
          weights(own, kernel.manifest),
          cache(own, kernel.manifest, size) {}

    launcher::Device& device;
    std::unique_ptr<launcher::Module> module;
    launcher::Weights weights;
    launcher::KvCache cache;
  };

  std::deque<Rank> ranks_;
};

/// One kernel of a model, ready to take steps. The residence must outlive it.
class Session : public Decoder {
 public:
  Session(Residence& residence, const Graph& graph, Kernel kernel);

  std::vector<int> step(std::span<const Row> rows) override;
  std::vector<float> logits(int row) override;
  std::vector<std::vector<int>> routes() override;
  void retire(int sequence) override;

  /// Queues the last step again, without waiting for it: what a timer measures.
  void repeat() { team_.enqueue(tokens_, sequence_tokens_); }
  launcher::Team& team() { return team_; }
  /// The first rank's.
  launcher::Launcher& launcher() { return launchers_.front(); }

 private:
  template <class Value>
  void write(const std::string& input, const std::vector<Value>& values, int only_rank = -1);
  std::vector<launcher::Launcher*> make_launchers(const std::string& image);
  /// The ranks that each have a part of a port.
  [[nodiscard]] int parts_of(const Port& port) const { return port.is_split ? residence_.ranks() : 1; }
  void write_tokens(std::span<const Row> rows);
  void write_inputs(std::span<const Row> rows);
  void write_pins(std::span<const Row> rows);

  Residence& residence_;
  launcher::Manifest manifest_;
  std::vector<Router> routers_;
  bool is_decoder_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  std::vector<std::unique_ptr<launcher::Module>> modules_;
  std::deque<launcher::Launcher> launchers_;
  launcher::Team team_;
  int tokens_ = 0;
  int sequence_tokens_ = 0;
  bool has_pins_ = false;
};

/// The routes of a step's first rows. `rows_of` finds one of its kernel's outputs.
std::vector<std::vector<int>> read_routes(launcher::Device& device, const std::vector<Router>& routers, int rows,
                                          const std::function<launcher::Launcher::Rows(const Router&)>& rows_of);

abi::Sampling to_abi(const Sampling& sampling, int position);

/// Throws, before anything is allocated, unless `bytes` fit in `available`.
void require_memory(int64_t bytes, int64_t available, const std::string& device);

}  // namespace megaloom
