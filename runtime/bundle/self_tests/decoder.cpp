#include <cmath>
#include <numeric>

#include "runtime/bundle/self_test.h"

namespace {

namespace runtime = megaloom::runtime;
using megaloom::bundle::address_of;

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
    pool_bytes_ = std::int64_t{2} * pages * info_.kv_heads * info_.page_tokens * info_.head_dim;
    for (int rank = 0; rank < info_.ranks; ++rank) {
      std::vector<void*>& pools = pools_.emplace_back(2 * info_.layers);
      for (void*& pool : pools) pool = zeros<char>(rank, pool_bytes_);
      bundle_buffers& own = buffers_[rank];
      for (int** row : {&own.token_ids, &own.positions, &own.sequence_ids, &own.next_tokens})
        *row = zeros<int>(rank, rows);
      own.sampling = zeros<bundle_sampling>(rank, rows);
      own.logits = zeros<float>(rank, std::int64_t{rows} * info_.logits_stride);
      own.keys = pools.data();
      own.values = &pools[info_.layers];
      own.pages = pages;
      own.page_table = zeros<int>(rank, std::ssize(table));
      own.page_table_rows = info_.max_sequences;
      own.page_table_stride = long_pages;
      write(rank, own.page_table, table);
    }
    create();
  }

  double error_of(const runtime::Team& bucket) {
    const int tokens = bucket.manifest().batch;
    for (int rank = 0; rank < info_.ranks; ++rank) {
      for (const void* pool : pools_[rank]) gpu_of(rank).fill(address_of(pool), 0, pool_bytes_);
    }
    if (tokens > info_.max_sequences) return take_step(bucket, 0, std::min(tokens, info_.max_context));
    double error = 0;
    for (int position = 0; position < std::ssize(expected_.prompt); ++position)
      error = std::max(error, take_step(bucket, position, 1));
    return error;
  }

 private:
  /// Every sequence has the same prompt, and `chunk` tokens of it from `first` on. Returns the worst row's error.
  double take_step(const runtime::Team& bucket, int first, int chunk) {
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
    for (int rank = 0; rank < info_.ranks; ++rank) {
      write(rank, buffers_[rank].token_ids, ids);
      write(rank, buffers_[rank].positions, positions);
      write(rank, buffers_[rank].sequence_ids, sequences);
      pin_experts(rank, positions);
      gpu_of(rank).fill(address_of(buffers_[rank].logits), 0xFF, sizeof(float) * tokens * info_.logits_stride);
    }
    succeed(bundle_step(model_.get(), tokens, sequences.back() + 1, streams_.data(), &error_));
    succeed(bundle_check(model_.get(), streams_.data(), &error_));
    double worst = 0;
    for (int row = 0; row < tokens; ++row) {
      for (int rank = 0; rank < info_.ranks && positions[row] < known; ++rank)
        worst = std::max(worst, row_error(rank, row, expected_.logits[positions[row]]));
    }
    return worst;
  }

  double row_error(int rank, int row, const std::vector<float>& expected) {
    const std::vector<float> logits =
        read<float>(rank, buffers_[rank].logits + std::int64_t{row} * info_.logits_stride, info_.vocabulary);
    const int next = read<int>(rank, buffers_[rank].next_tokens + row, 1).front();
    double difference = 0;
    for (std::size_t column = 0; column < expected.size(); ++column)
      difference += std::pow(logits[column * expected_.column_step] - expected[column], 2);
    if (!std::isfinite(difference) || next != std::ranges::max_element(logits) - logits.begin()) return INFINITY;
    return std::sqrt(difference / std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0));
  }

  std::deque<std::vector<void*>> pools_;  ///< of each rank
  std::int64_t pool_bytes_ = 0;
};

}  // namespace

int main() { return DecoderTest::main<DecoderTest>(); }  // NOLINT(bugprone-exception-escape)
