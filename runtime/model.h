#pragma once

#include <atomic>
#include <deque>
#include <optional>

#include "manifest/package.h"
#include "manifest/serving_abi.h"
#include "runtime/kernel/team.h"

namespace megaloom::runtime {

/// A package's kernels and weights, on every rank. The devices must outlive it.
class Model {
 public:
  /// What a caller lends one rank.
  struct Memory {
    Device* device;
    Bindings rows;
    CacheView cache;
    std::optional<Workspace> workspace;
  };

  /// The inputs and outputs that all buckets share.
  static std::vector<std::string> row_names(const Package& package);
  static std::int64_t workspace_bytes(const Package& package);

  Model(std::shared_ptr<const Package> package, std::vector<Memory> ranks);
  /// With memory of its own. A cache of no given size shrinks to what fits, as long as the longest sequence still does.
  /// With recurrent state, that may leave fewer sequences.
  Model(std::shared_ptr<const Package> package, const std::vector<Device*>& ranks, CacheSize size);

  void load(const WeightProvider& provider);
  void set_wait_limit(double seconds);

  // These queue work, and `finish` waits for it.
  void step(int tokens, int sequences) { bucket_for(tokens, sequences).enqueue_directly(tokens); }
  void run(int tokens, int sequence_tokens);
  /// Writes the rows itself. Returns that of the last token.
  int prefill(std::span<const int> prompt, int sequence, int first_position, const abi::Sampling& sampling);
  void finish();

  /// Also refuses a model without weights.
  void require_language_model() const;

  /// Also refuses one whose drafter has none.
  void require_serving() const;

  /// For the penalties of so many requests, which the serving loop allocates. Tiles read four tokens' at once.
  [[nodiscard]] std::int64_t history_bytes(int requests) const {
    return std::int64_t{requests} * ((manifest().vocabulary + 3) / 4 * 4) * static_cast<int>(sizeof(abi::TokenHistory));
  }

  [[nodiscard]] const Package& package() const { return *package_; }
  [[nodiscard]] const Manifest& manifest() const { return package_->buckets.back().manifest; }
  [[nodiscard]] std::vector<Team>& buckets() { return buckets_; }
  /// It has the same rows and page table, and weights and pools of its own. Null unless it drafts with kernels.
  [[nodiscard]] Model* drafter() const { return drafter_.get(); }
  [[nodiscard]] int ranks() const { return static_cast<int>(ranks_.size()); }
  [[nodiscard]] Device& device(int rank = 0) const { return *ranks_[rank].memory.device; }
  [[nodiscard]] const Bindings& rows(int rank = 0) const { return ranks_[rank].memory.rows; }
  [[nodiscard]] const CacheView& cache(int rank = 0) const { return ranks_[rank].memory.cache; }

 private:
  struct Rank {
    Rank(Memory lent, const Manifest& manifest) : memory(std::move(lent)), weights(*memory.device, manifest) {}

    Memory memory;
    Weights weights;
    std::vector<std::unique_ptr<Module>> modules;
    std::deque<Launcher> launchers;
  };

  [[nodiscard]] CacheSize fitted(CacheSize size, const Device& device) const;
  void open(std::vector<Memory> ranks);
  void open_drafter();
  Address allocate_zeros(Device& device, std::int64_t bytes);
  Team& bucket_for(int tokens, int sequences);

  std::shared_ptr<const Package> package_;
  std::deque<KvCache> own_caches_;
  std::deque<Buffer> own_buffers_;
  std::deque<Rank> ranks_;
  std::vector<Team> buckets_;
  std::unique_ptr<Model> drafter_;
  std::atomic<bool> has_weights_ = false;
};

}  // namespace megaloom::runtime
