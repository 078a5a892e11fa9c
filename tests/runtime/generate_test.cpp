#include "validate/generate.h"

#include "tests/support/support.h"

namespace megaloom::test {
namespace {

/// Predicts each token plus one.
struct Counting : Decoder {
  std::vector<int> step(std::span<const Row> rows) override {
    std::vector<int> next;
    for (const Row& row : rows) {
      EXPECT_EQ(row.position, lengths[row.sequence]++);
      next.push_back(row.token + 1);
    }
    most_alive = std::max(most_alive, lengths.size());
    return next;
  }
  std::vector<float> logits(int /*row*/) override { return {}; }
  std::vector<std::vector<int>> routes() override { return {}; }
  void retire(int sequence) override { lengths.erase(sequence); }

  std::map<int, int> lengths;
  std::size_t most_alive = 0;
};

TEST(Generate, StopsAtAStopTokenAndAdmitsWaitingSequences) {
  Counting decoder;
  const auto results = generate(decoder, 2, {{{11, 3}, {10}, {7, 7, 20}}, 3, {11, 12}});
  EXPECT_EQ(results[0].tokens, (std::vector{4, 5, 6}));
  EXPECT_EQ(results[1].tokens, std::vector{11});
  EXPECT_EQ(results[2].tokens, (std::vector{21, 22, 23}));
  EXPECT_EQ(decoder.most_alive, 2);
  EXPECT_TRUE(decoder.lengths.empty());
}

TEST(Generate, MayFillTheContextAndNoMore) {
  const GenerationRequest request = {{{1, 2, 3}}, 6};
  EXPECT_NO_THROW(request.validate(4, 8));
  EXPECT_TRUE(refuses("past the model's limit of 7", [&] { request.validate(4, 7); }));
  EXPECT_TRUE(refuses("token id 3 is outside the vocabulary", [&] { request.validate(3, 8); }));
}

}  // namespace
}  // namespace megaloom::test
