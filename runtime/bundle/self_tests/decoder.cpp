#include <cmath>
#include <numeric>

#include "runtime/bundle/self_test.h"

namespace {

namespace launcher = megaloom::launcher;

class DecoderTest : public megaloom::bundle::SelfTest {
 public:
  DecoderTest() {
    const int rows = info_.max_tokens;
    const int positions = static_cast<int>(expected_.prompt.size());
    // A sequence's first page, then enough more for the first to hold a whole step.
    const int short_pages = (positions - 1) / info_.page_tokens + 1;
    const int long_pages = (std::max(std::min(rows, info_.max_context), positions) - 1) / info_.page_tokens + 1;
    const int long_sequences = std::min((rows - 1) / info_.max_context + 1, info_.max_sequences);
    std::vector<int> table(static_cast<std::size_t>(info_.max_sequences) * long_pages);
    int pages = 0;
    for (int sequence = info_.max_sequences - 1; sequence >= 0; --sequence) {
      for (int page = 0; page < (sequence < long_sequences ? long_pages : short_pages); ++page)
        table[sequence * long_pages + page] = pages++;
    }
    std::vector<void*> pools(2 * static_cast<std::size_t>(info_.layers));
    for (void*& pool : pools)
      pool = zeros<short>(std::int64_t{pages} * info_.kv_heads * info_.page_tokens * info_.head_dim);
    buffers_ = {zeros<int>(rows),
                zeros<int>(rows),
                zeros<int>(rows),
                zeros<bundle_sampling>(rows),
                zeros<int>(rows),
                zeros<float>(std::int64_t{rows} * info_.logits_stride),
                pools.data(),
                &pools[info_.layers],
                pages,
                zeros<int>(std::ssize(table)),
                info_.max_sequences,
                long_pages,
                zeros<char>(info_.workspace_bytes),
                info_.workspace_bytes};
    write(buffers_.page_table, table);
    bundle_model* model = nullptr;
    succeed(bundle_create(0, &buffers_, gpu_.stream(), &model, &error_));
    adopt(model);
  }

  double error_of(const launcher::Launcher& bucket) {
    const int tokens = bucket.manifest().batch;
    // The cache's pools were allocated first.
    for (std::size_t pool = 0; pool < 2 * static_cast<std::size_t>(info_.layers); ++pool) memory_[pool].fill(0);
    if (tokens > info_.max_sequences) return take_step(bucket, 0, std::min(tokens, info_.max_context));
    double error = 0;
    for (int position = 0; position < std::ssize(expected_.prompt); ++position)
      error = std::max(error, take_step(bucket, position, 1));
    return error;
  }

 private:
  /// Every sequence has the same prompt, and `chunk` tokens of it from `first` on. Returns the worst row's error.
  double take_step(const launcher::Launcher& bucket, int first, int chunk) {
    const int tokens = std::min(bucket.manifest().batch, chunk * info_.max_sequences);
    const int known = static_cast<int>(expected_.prompt.size());
    std::vector<int> ids;
    std::vector<int> positions;
    std::vector<int> sequences;
    for (int row = 0; row < tokens; ++row) {
      positions.push_back(first + row % chunk);
      sequences.push_back(row / chunk);
      ids.push_back(expected_.prompt[positions.back() % known]);
    }
    write(buffers_.token_ids, ids);
    write(buffers_.positions, positions);
    write(buffers_.sequence_ids, sequences);
    pin_experts(positions);
    gpu_.fill(reinterpret_cast<launcher::Address>(buffers_.logits), 0xFF, sizeof(float) * tokens * info_.logits_stride);
    succeed(bundle_step(model_.get(), tokens, sequences.back() + 1, gpu_.stream(), &error_));
    succeed(bundle_check(model_.get(), gpu_.stream(), &error_));
    double worst = 0;
    for (int row = 0; row < tokens; ++row) {
      if (positions[row] < known) worst = std::max(worst, row_error(row, expected_.logits[positions[row]]));
    }
    return worst;
  }

  double row_error(int row, const std::vector<float>& expected) {
    const std::vector<float> logits =
        read<float>(buffers_.logits + std::int64_t{row} * info_.logits_stride, info_.vocabulary);
    const int next = read<int>(buffers_.next_tokens + row, 1).front();
    double difference = 0;
    for (std::size_t column = 0; column < expected.size(); ++column)
      difference += std::pow(logits[column * expected_.column_step] - expected[column], 2);
    if (!std::isfinite(difference) || next != std::ranges::max_element(logits) - logits.begin()) return INFINITY;
    return std::sqrt(difference / std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0));
  }

  bundle_buffers buffers_{};
};

}  // namespace

int main() { return DecoderTest::main<DecoderTest>(); }  // NOLINT(bugprone-exception-escape)
