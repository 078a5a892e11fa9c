#pragma once

#include <memory>

#include "core/ir/graph.h"
#include "core/reference/decoder.h"
#include "core/reference/weight_source.h"

namespace megaloom {

/// Runs a graph as it was built: one operator at a time, in float32, with no tiles. The oracle for every kernel.
class Reference : public Decoder {
 public:
  /// Both arguments must outlive it.
  Reference(const Graph& graph, const WeightSource& weights);
  ~Reference() override;

  std::vector<int> step(std::span<const Row> rows) override;
  std::vector<float> logits(int row) override;
  std::vector<std::vector<int>> routes() override;
  void retire(int sequence) override;

  /// How far a pinned expert's score fell short, in the last step, of the one that belongs in its slot. At worst, and
  /// in units of a typical score. Rounding flips near ties, so a kernel is followed, and its choices judged by this.
  [[nodiscard]] float regret() const;

  /// Gives a sequence a past: [position, heads x width], or a state as [heads, rows, width].
  void set_cache(TensorId cache, int sequence, std::vector<float> rows);
  [[nodiscard]] std::span<const float> cache(TensorId cache, int sequence) const;

 private:
  const Graph& graph_;
  std::unique_ptr<Evaluation> values_;
};

}  // namespace megaloom
