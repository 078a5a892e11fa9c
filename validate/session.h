#pragma once

#include <deque>
#include <memory>

#include "core/ir/graph.h"
#include "core/reference/decoder.h"
#include "core/reference/weight_source.h"
#include "runtime/kernel/team.h"

namespace megaloom {

/// A model on a device and its peers: each rank's weights and KV cache. Every kernel of that model can run over them.
/// Each sequence has its pages from the start, and goes round those of its windowed layers. It has two copies of its
/// recurrent state, so that a step can be repeated.
class Residence {
 public:
  /// `kernel` is any of the model's. If it has windows, no later step may be longer than that kernel's.
  Residence(runtime::Device& first_device, const Kernel& kernel, const WeightSource& source, runtime::CacheSize size);

  /// Fills the cache with seeded noise, as if every sequence had a long past. The usual spread is wide enough that a
  /// few keys stand out: a flat softmax would average a wrong attention away.
  void seed_cache(const Graph& graph, float spread = 3);
  /// A sequence's positions from `begin` up to `end` in a paged pool, as [position, heads x width]. An FP8 cache's
  /// scales are left out.
  std::vector<float> read_cache(std::size_t pool, int sequence, int end, int begin = 0);
  /// One head of its state in a recurrent pool, counted through all ranks.
  std::vector<float> read_state(std::size_t pool, int sequence, int head);
  /// Comes before each new step: these rows' sequences read the state that they wrote last, and write the other copy.
  void turn_states(std::span<const Row> rows);

  [[nodiscard]] const std::vector<Pool>& pools() const { return pools_; }
  [[nodiscard]] int ranks() const { return static_cast<int>(ranks_.size()); }
  [[nodiscard]] runtime::Device& device(int rank = 0) const { return ranks_[rank].device; }
  [[nodiscard]] const runtime::Weights& weights(int rank = 0) const { return ranks_[rank].weights; }
  [[nodiscard]] const runtime::KvCache& cache(int rank = 0) const { return ranks_[rank].cache; }

 private:
  struct Rank {
    Rank(runtime::Device& own, const Kernel& kernel, const runtime::CacheSize& size)
        : device(own),
          module(own.load(kernel.image)),
          weights(own, kernel.manifest),
          cache(own, kernel.manifest, size) {}

    runtime::Device& device;
    std::unique_ptr<runtime::Module> module;
    runtime::Weights weights;
    runtime::KvCache cache;
  };

  [[nodiscard]] int page_of(bool is_windowed, int sequence, int64_t position) const;

  std::vector<Pool> pools_;
  std::vector<abi::StateCopies> state_copies_;
  std::deque<Rank> ranks_;
};

/// One kernel of a model, ready to take steps. The residence must outlive it.
class Session : public Decoder {
 public:
  Session(Residence& residence, const Graph& graph, Kernel kernel);

  std::vector<int> step(std::span<const Row> rows) override;
  std::vector<float> logits(int row) override;
  std::vector<std::vector<int>> routes() override;
  void retire(int /*sequence*/) override {}

  /// From here on, `repeat` wants the logits of each sequence's last row alone, as serving does. Throws if they change.
  void keep_last_rows();
  /// Queues the last step again, without waiting for it: what a timer measures.
  void repeat() { team_.enqueue(tokens_, sequence_tokens_); }
  runtime::Team& team() { return team_; }
  /// The first rank's.
  runtime::Launcher& launcher() { return launchers_.front(); }

 private:
  template <class Value>
  void write(const std::string& input, const std::vector<Value>& values, int only_rank = -1);
  std::vector<runtime::Launcher*> make_launchers(const std::string& image);
  /// The ranks that each have a part of a port.
  [[nodiscard]] int parts_of(const Port& port) const { return port.is_split ? residence_.ranks() : 1; }
  void write_sampling(std::span<const Row> rows);
  void write_inputs(std::span<const Row> rows);
  void write_pins(std::span<const Row> rows);

  Residence& residence_;
  Manifest manifest_;
  std::vector<Router> routers_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  std::vector<std::unique_ptr<runtime::Module>> modules_;
  std::deque<runtime::Launcher> launchers_;
  runtime::Team team_;
  std::vector<abi::Sampling> sampling_;
  std::vector<int> last_rows_;
  int tokens_ = 0;
  int sequence_tokens_ = 0;
  bool has_pins_ = false;
};

/// Of a step's first rows.
std::vector<std::vector<int>> read_routes(runtime::Device& device, const runtime::Launcher& launcher,
                                          const std::vector<Router>& routers, int rows);

runtime::WeightProvider provider_of(const WeightSource& source);
abi::Sampling to_abi(const Sampling& sampling, int position);

/// Throws, before anything is allocated, unless `bytes` fit in `available`.
void require_memory(int64_t bytes, int64_t available, const std::string& device);

}  // namespace megaloom
