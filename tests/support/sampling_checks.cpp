#include "tests/support/sampling_checks.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "core/compile.h"
#include "core/ir/builder.h"
#include "validate/session.h"

namespace megaloom::test {
namespace {

/// A token's logit, from its index and a number with a bell-shaped distribution around 0.
using Landscape = float (*)(int token, float noise);

constexpr Landscape kFlat = [](int, float noise) { return noise; };
constexpr Landscape kPeaked = [](int token, float noise) { return noise - 2 * std::log2(1.0F + token); };
constexpr std::array<std::pair<const char*, Landscape>, 10> kLandscapes = {{
    {"flat", kFlat},
    {"peaked", kPeaked},
    {"rising to the last token", [](int token, float noise) { return noise / 64 + token / 16.0F; }},
    {"tied, with both zeros on top", [](int, float noise) { return std::min(std::round(noise), 0.0F); }},
    {"all equal", [](int, float) { return -7.0F; }},
    {"a few steps of float32 apart", [](int, float noise) { return 64 + noise / 16384; }},
    {"mostly banned", [](int token, float noise) { return token % 401 == 7 ? noise : -INFINITY; }},
    {"partly no numbers", [](int token, float noise) { return token < 300 || token % 3 == 0 ? NAN : 3 * noise; }},
    {"partly infinite", [](int token, float noise) { return token % 700 == 699 ? INFINITY : noise; }},
    {"all banned", [](int token, float) { return token % 2 == 0 ? -INFINITY : NAN; }},
}};

/// A kernel that samples from the logits that it is given. Inputs are bfloat16, so each is the sum of two.
class SamplingKernel {
 public:
  // NOLINTNEXTLINE(clang-analyzer-optin.cplusplus.UninitializedObject): it cannot see into the members' constructors
  SamplingKernel(runtime::Device& device, KernelBuilder build, int vocabulary, int batch, const Knobs& knobs)
      : vocabulary_(vocabulary),
        graph_(graph_of(vocabulary)),
        kernel_(build(compile(graph_, knobs, {.workers = device.workers(), .arch = device.arch(), .batch = batch}))),
        residence_(device, kernel_, no_weights_, {1, batch}),
        session_(residence_, graph_, kernel_) {}

  void add_row(std::vector<Row>& rows, Landscape landscape, Sampling sampling) {
    sampling.seed = random_();
    Row& row = rows.emplace_back(Row{.position = static_cast<int>(rows.size()), .sampling = sampling});
    row.inputs.resize(2 * static_cast<std::size_t>(vocabulary_));
    for (int token = 0; token < vocabulary_; ++token) {
      float noise = -3;  // not from std::normal_distribution, whose values differ between libraries
      for (int term = 0; term < 3; ++term) noise += static_cast<float>(random_() >> 12) * 0x1p-19F;
      const float logit = landscape(token, noise);
      const auto high = std::bit_cast<float>(std::bit_cast<std::uint32_t>(logit) & 0xFFFF0000);
      row.inputs[token] = high;
      row.inputs[vocabulary_ + token] = std::copysign(std::isfinite(logit) ? logit - high : 0, logit);
    }
  }

  Session& session() { return session_; }

 private:
  static Graph graph_of(int vocabulary) {
    GraphBuilder graph;
    const View high = graph.input("high", {vocabulary});
    const View low = graph.input("low", {vocabulary});
    for (const char* name : {kTokenIds, kPositions, kSequenceIds}) graph.indices(name);
    const View logits = graph.add("sum", high, low);
    graph.output(logits, kLogits, DType::kF32);
    graph.output(graph.sample("sample", logits), kNextTokens, DType::kI32);
    return std::move(graph).finish();
  }

  int vocabulary_;
  Graph graph_;
  Kernel kernel_;
  WeightSource no_weights_;
  Residence residence_;
  Session session_;
  std::mt19937 random_{0};
};

}  // namespace

void expect_exact_draws(runtime::Device& device, KernelBuilder build, int vocabulary, int batch, const Knobs& knobs) {
  const std::vector<Sampling> settings = {{},
                                          {1},
                                          {0.7F, 1},
                                          {5, 2},
                                          {0.7F, 20, 0.8F},
                                          {3, 20, 0.3F},
                                          {9, 200},
                                          {4, vocabulary / 2, 0.6F},
                                          {9, vocabulary - 1},
                                          {1, vocabulary + 1, 0.5F},
                                          {1, 0, 1e-30F},
                                          {2, 0, 0.01F},
                                          {1, 0, 0.5F},
                                          {1, 0, 0.9F},
                                          {2, 0, 0.99999994F},
                                          {1e-38F, 5, 0.9F},
                                          {1e-5F, 0, 0.7F},
                                          {1e30F, 9, 0.5F},
                                          {1e30F, 0, 0.5F}};
  SamplingKernel kernel(device, build, vocabulary, batch, knobs);
  for (const auto& [name, landscape] : kLandscapes) {
    for (int first = 0; first < std::ssize(settings); first += batch) {
      std::vector<Row> rows;
      for (int index = first; index < std::min<int>(first + batch, std::ssize(settings)); ++index)
        kernel.add_row(rows, landscape, settings[index]);
      const std::vector<int> drawn = kernel.session().step(rows);
      for (int row = 0; row < std::ssize(rows); ++row) {
        EXPECT_EQ(drawn[row], draw_token(kernel.session().logits(row), rows[row].sampling, rows[row].position))
            << "logits " << name << ", settings " << first + row;
      }
    }
  }
}

void expect_seeds_keep_their_draws(runtime::Device& device, KernelBuilder build) {
  SamplingKernel kernel(device, build, 3001, 8, {});
  std::vector<int> drawn;
  for (const Landscape landscape : {kFlat, kPeaked, kFlat, kPeaked}) {
    std::vector<Row> rows;
    for (const Sampling& sampling : std::initializer_list<Sampling>{
             {3}, {3, 20}, {0.7F, 20, 0.8F}, {4, 50, 0.5F}, {5, 1000, 0.7F}, {1, 0, 0.9F}, {3, 0, 0.5F}, {9, 0, 0.05F}})
      kernel.add_row(rows, landscape, sampling);
    std::ranges::copy(kernel.session().step(rows), std::back_inserter(drawn));
  }
  EXPECT_EQ(drawn, (std::vector<int>{2831, 544, 1412, 1355, 2160, 1950, 1160, 1860, 27, 7, 0, 5, 178, 0, 67, 27,
                                     686,  483, 254,  1190, 745,  2777, 788,  1527, 72, 0, 0, 0, 44,  0, 22, 9}));
}

}  // namespace megaloom::test
