#include <cmath>

#include "codegen/kernels.h"
#include "core/compile.h"
#include "emulator/emulated_device.h"
#include "tests/support/support.h"
#include "validate/session.h"
#include "workloads/models/decoder_graph.h"
#include "workloads/models/family.h"

namespace megaloom::test {
namespace {

constexpr int kSpoiltToken = 7;

/// Random weights, but for a NaN in one token's embedding.
class SpoiltEmbedding : public WeightSource {
 public:
  explicit SpoiltEmbedding(const ModelConfig& config) : table_(config.vocabulary * config.hidden) {
    WeightSource().read({.name = kEmbeddingWeight, .spread = 1}, 0, table_);
    table_[kSpoiltToken * config.hidden] = NAN;
  }

  [[nodiscard]] abi::StoredWeight find(const std::string& name) const override {
    if (name != kEmbeddingWeight) return {};
    return stored_numbers(abi::Plane::kF32, std::as_bytes(std::span(table_)));
  }

 private:
  std::vector<float> table_;
};

/// The tokens of each sequence in a step.
class Isolation : public testing::TestWithParam<int> {};

// Three sequences share their steps. The middle one then ends, and a shorter one takes over its pages.
TEST_P(Isolation, KeepsANaNInItsOwnSequence) {
  const int chunk = GetParam();
  const Workload workload = tiny_model(with_experts());
  const SpoiltEmbedding weights(workload.config);
  const auto device = emulator::make_device();
  const Target target = {
      .workers = device->workers(), .arch = device->arch(), .batch = 3 * chunk, .context = 32, .sequences = 3};
  const Kernel kernel = build_for_emulator(compile(workload.graph, {}, target));

  const auto clean_logits = [&](int middle_token) {
    Residence residence(*device, kernel, weights, {3, target.context});
    Session session(residence, workload.graph, kernel);
    Outputs logits;
    std::array<int, 3> lengths = {};
    for (const int count : {chunk, 1, 1, 1}) {
      const bool is_replaced = lengths[0] == chunk + 2;
      if (is_replaced) session.retire(1);
      if (is_replaced) lengths[1] = 0;
      std::vector<Row> rows;
      for (int row = 0; row < 3 * count; ++row) {
        const int sequence = row / count;
        rows.push_back({sequence, lengths.at(sequence)++, sequence == 1 && !is_replaced ? middle_token : 10 + row});
      }
      session.step(rows);
      for (int row = 0; row < 3 * count; ++row) {
        if (rows[row].token != middle_token) logits.push_back(session.logits(row));
        EXPECT_EQ(std::isnan(session.logits(row).front()), rows[row].token == kSpoiltToken);
      }
    }
    return logits;
  };
  EXPECT_EQ(clean_logits(kSpoiltToken), clean_logits(kSpoiltToken + 1));
}

INSTANTIATE_TEST_SUITE_P(DecodeAndPrefill, Isolation, testing::Values(1, 5));

}  // namespace
}  // namespace megaloom::test
