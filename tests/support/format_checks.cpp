#include "tests/support/format_checks.h"

#include "core/compile.h"
#include "core/ir/builder.h"
#include "tests/support/candidates.h"
#include "validate/tolerance.h"

namespace megaloom::test {
namespace {

Settings sized(int hidden, int intermediate, Settings more = {}) {
  more.insert({{"hidden_size", std::to_string(hidden)},
               {"intermediate_size", std::to_string(intermediate)},
               {"num_hidden_layers", "1"},
               {"head_dim", "64"}});
  return more;
}

/// The embedding, which is also the head, holds every bfloat16 that is a number: in order, shuffled, and then thinly
/// spread among usual weights.
class EveryBfloat16 : public WeightSource {
 public:
  static constexpr int kWidth = 256;
  static constexpr int kRows = 1024;

  EveryBfloat16() {
    std::vector<float> usual(std::size_t{kRows} * kWidth);
    WeightSource().read({.spread = 0.05F, .is_gaussian = true}, 0, usual);
    std::ranges::transform(usual, std::back_inserter(table), to_bf16);
    std::mt19937 random(1);
    for (unsigned bits = 0; bits < 1 << 16; ++bits) {
      const std::uint16_t number = (bits & 0x7FFF) > 0x7F80 ? 0 : bits;
      table[bits] = table[(1 << 16) + bits * 40503 % (1 << 16)] = number;
      if (random() % 160 == 0) table[(2 << 16) + random() % (2 << 16)] = number;
    }
  }

  [[nodiscard]] abi::StoredWeight find(const std::string& /*name*/) const override {
    return stored_numbers(abi::Plane::kBf16, std::as_bytes(std::span(table)));
  }

  std::vector<std::uint16_t> table;
};

}  // namespace

std::vector<FormatCase> format_cases() {
  const Settings mixture = with_experts(sized(256, 256, {{"moe_intermediate_size", "256"}}));
  const Settings tied = {{"tie_word_embeddings", "true"}, {"vocab_size", "203"}, {"attention_bias", "true"}};
  const Knobs lossless = {{"packing", "lossless"}};
  return {{"Fp8", {"fp8"}, sized(200, 2500, tied), 1, 1},
          {"Fp8Wide", {"fp8"}, sized(200, 1100, tied), 70, 3, {{"page_kb", "16"}}},
          {"Fp8Experts", {"fp8", "fp8"}, mixture, 3, 3},
          {"Int4", {"int4"}, sized(192, 4224), 5, 5, {{"page_kb", "32"}}},
          {"Int4Wide", {"int4"}, sized(1184, 1408), 9, 9},
          {"Int4WideExperts", {"int4"}, mixture, 40, 2},
          {"Int4Ranks", {"int4", "fp8"}, sized(256, 512), 2, 2, {{"devices", "0,0"}}},
          {"Nvfp4", {"nvfp4"}, sized(208, 2096), 2, 2},
          {"Nvfp4Wide", {"nvfp4"}, sized(208, 656), 130, 2},
          {"Mxfp4", {"mxfp4"}, sized(224, 352), 8, 8},
          {"Mxfp4WideRanks", {"mxfp4"}, sized(224, 704), 12, 12, {{"devices", "0,0"}}},
          {"Lossless", {}, sized(456, 4360, tied), 3, 3, lossless},
          {"LosslessWide", {}, sized(456, 1096, tied), 100, 2, lossless},
          {"Fp8CacheWide", {"", "fp8"}, sized(128, 128, {{"head_dim", "80"}, {"model_type", R"("qwen3")"}}), 30, 4}};
}

void expect_format_matches_the_reference(runtime::Device& device, KernelBuilder build, const FormatCase& one) {
  Workload workload = tiny_model(one.model);
  apply(workload.precision = one.precision, workload.graph);
  // So few SMs that a warp of the wide tile has two strips.
  const Target target = {.workers = 4, .batch = one.batch, .context = 500, .sequences = one.sequences};
  std::mt19937 random(1);
  const double error =
      error_against_reference(device, build, workload, compile(workload.graph, one.knobs, target), random);
  EXPECT_LT(error, usual_tolerance(workload, 1));
}

void expect_lossless_packing_changes_no_bit(runtime::Device& device, KernelBuilder build, int batch) {
  constexpr int kWidth = EveryBfloat16::kWidth;
  const EveryBfloat16 weights;
  GraphBuilder builder;
  const View table = builder.matrix("table", EveryBfloat16::kRows, kWidth);
  builder.output(builder.embedding("gather", builder.indices("ids"), table), "rows", DType::kBf16);
  builder.output(builder.linear("product", builder.input("input", {kWidth}), table), "products", DType::kF32);
  const Graph graph = std::move(builder).finish();

  std::map<std::string, std::vector<std::uint32_t>> results;
  for (const char* packing : {"plain", "lossless"}) {
    const Plan plan = compile(graph, {{"packing", packing}}, {.workers = 2, .batch = batch});
    EXPECT_EQ(plan.memory.weight_bytes, std::string(packing) == "plain" ? 524'288 : 395'264);
    const Kernel kernel = build(plan);
    Residence residence(device, kernel, weights, {});
    Session session(residence, graph, kernel);
    for (int first = 0; first < EveryBfloat16::kRows; first += batch) {
      std::vector<Row> rows(batch);
      for (int row = 0; row < batch; ++row) {
        rows[row] = {.sequence = row, .inputs = seeded_inputs(graph.inputs, first + row)};
        rows[row].inputs[0] = static_cast<float>(first + row);
      }
      session.step(rows);
      for (int row = 0; row < batch; ++row) {
        const std::vector<float> values = session.logits(row);
        for (int column = 0; column < kWidth; ++column)
          ASSERT_EQ(to_bf16(values[column]), weights.table[(first + row) * kWidth + column]) << packing << first + row;
        std::ranges::transform(values, std::back_inserter(results[packing]), abi::bits_of);
      }
    }
  }
  EXPECT_TRUE(results["plain"] == results["lossless"]);
}

}  // namespace megaloom::test
