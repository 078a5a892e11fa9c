#include <numeric>

#include "export/self_test/self_test.h"

namespace megaloom::self_test {
namespace {

class DecoderTest : public SelfTest {
 public:
  DecoderTest()
      : context_(std::max(std::min(info_.max_tokens, info_.max_context), expected_.starts.back() + expected_.length)),
        sequence_pages_((context_ - 1) / info_.page_tokens + 1),
        own_pages_((expected_.length - 1) / info_.page_tokens + 2) {
    // A sequence's recurrent state can share no memory, so there are only as many as in serving.
    create({.sequences = has_states() ? info_.max_sequences : info_.max_tokens,
            .context = context_,
            .kv_tokens = (sequence_pages_ + kPageSets * own_pages_) * std::int64_t{info_.page_tokens}});
  }

  double error_of(runtime::Team& bucket) {
    double worst = 0;
    for (int index = 0; index < std::ssize(expected_.starts); ++index)
      worst = std::max(worst, case_error(bucket, index) / magnification(index));
    return bucket.manifest().takes_chunks ? std::max(worst, long_chunk_error(bucket)) : worst;
  }

 private:
  /// Sequences share the pages of their past. Those that they append to are one of so many sets.
  static constexpr int kPageSets = 16;

  struct Row {
    int sequence;
    int position;
    int stored;
  };

  static bool has_states() { return has_recurrent_state(runtime::linked_package()->buckets.back().manifest.pools); }

  /// Of rounding, by a recurrent layer whose state is empty.
  [[nodiscard]] double magnification(int index) const {
    return has_states() && expected_.starts[index] == 0 ? kEmptyStateAllowance : 1;
  }

  /// Fills the bucket with copies of a case, so that every row is compared with the reference.
  double case_error(runtime::Team& bucket, int index) {
    const int start = expected_.starts[index];
    const int chunk =
        bucket.manifest().takes_chunks && bucket.manifest().batch >= expected_.length ? expected_.length : 1;
    const int sequences = std::min(bucket.manifest().batch / chunk, model().cache().sequences);
    lay_out_cache(start, sequences, true);
    double worst = 0;
    for (int first = 0; first < expected_.length; first += chunk) {
      std::vector<Row> rows(sequences * chunk);
      for (int row = 0; row < sequences * chunk; ++row)
        rows[row] = {row / chunk, start + first + row % chunk, index * expected_.length + first + row % chunk};
      step(bucket, rows);
      for (int rank = 0; rank < info_.ranks; ++rank) {
        for (int row = 0; row < std::ssize(rows); ++row) worst = std::max(worst, row_error(rank, row, rows[row]));
      }
    }
    return worst;
  }

  /// One prompt that fills the bucket, against the smallest bucket taking it token by token.
  double long_chunk_error(runtime::Team& bucket) {
    constexpr int kRowsTogether = 16;
    std::vector<Row> rows(std::min(bucket.manifest().batch, context_));
    for (int position = 0; position < std::ssize(rows); ++position) rows[position] = {0, position, position};
    lay_out_cache(0, 1, false);
    std::vector<std::vector<float>> wanted;
    for (const Row& row : rows) {
      step(model().buckets().front(), {row});
      wanted.push_back(sampled_logits(0, 0));
    }
    lay_out_cache(0, 1, false);
    step(bucket, rows);
    std::vector<RelativeError> errors((rows.size() - 1) / kRowsTogether + 1);
    for (int row = 0; row < std::ssize(rows); ++row) {
      const std::vector<float> logits = sampled_logits(info_.ranks - 1, row);
      for (std::size_t column = 0; column < logits.size(); ++column)
        errors[row / kRowsTogether].add(logits[column], wanted[row][column]);
    }
    return std::ranges::max(errors, {}, &RelativeError::value).value();
  }

  /// All but the first `past` positions are NaNs, so that a missing write shows.
  void lay_out_cache(int past, int sequences, bool appends_apart) {
    const int first_own = past / info_.page_tokens;
    table_.resize(static_cast<std::size_t>(sequences) * sequence_pages_);
    for (int entry = 0; entry < std::ssize(table_); ++entry) {
      const int place = entry % sequence_pages_;
      const bool is_own = appends_apart && place >= first_own && place < first_own + own_pages_;
      table_[entry] = is_own ? sequence_pages_ + entry / sequence_pages_ % kPageSets * own_pages_ + place - first_own
                             : sequence_pages_ - 1 - place;
    }
    // Where windowed layers have fewer pages, all sequences go round the same ones.
    window_table_ = table_;
    const auto window_pages = static_cast<int>(model().cache().window_table.pages);
    if (window_pages > 0 && std::ranges::max(table_) >= window_pages) {
      for (int entry = 0; entry < std::ssize(table_); ++entry)
        window_table_[entry] = entry % sequence_pages_ % window_pages;
    }
    for (int rank = 0; rank < info_.ranks; ++rank) {
      const runtime::CacheView& cache = model().cache(rank);
      write(rank, runtime::address_of(cache.table.table), table_);
      if (window_pages > 0) write(rank, runtime::address_of(cache.window_table.table), window_table_);
      for (std::size_t pool = 0; pool < pools().size(); ++pool)
        pools()[pool].is_recurrent() ? fill_states(pool, rank, past, sequences) : fill_pages(pool, rank, past);
    }
  }

  const std::vector<Pool>& pools() { return model().manifest().pools; }
  [[nodiscard]] const std::vector<int>& table_of(const Pool& pool) const {
    return pool.window > 0 ? window_table_ : table_;
  }

  static void append(std::vector<std::uint8_t>& bytes, float value, const Pool& pool) {
    const std::uint32_t code = pool.value_bytes == 1 ? (std::isnan(value) ? 0xFF : abi::E4M3::nearest(value))
                                                     : abi::bits_of(value) >> 8 * (4 - pool.value_bytes);
    for (int byte = 0; byte < pool.value_bytes; ++byte) bytes.push_back(static_cast<std::uint8_t>(code >> 8 * byte));
  }

  void fill_states(std::size_t index, int rank, int past, int sequences) {
    const Pool& pool = pools()[index];
    const auto [address, strides] = model().cache(rank).pools[index];
    std::vector<std::uint8_t> state;
    for (int at = 0; at < pool.heads * pool.rows * pool.width; ++at)
      append(state,
             past > 0 ? past_value(index, rank * pool.heads * pool.rows + at / pool.width, at % pool.width) : NAN,
             pool);
    for (int sequence = 0; sequence < sequences; ++sequence)
      write(rank, address + std::size_t{strides.page} * sequence, state);
  }

  void fill_pages(std::size_t index, int rank, int past) {
    const Pool& pool = pools()[index];
    const auto [address, strides] = model().cache(rank).pools[index];
    model().device(rank).fill(address, 0xFF, std::size_t{strides.page} * model().cache().table_of(pool).pages);
    std::map<int, int> starts;  // of each page that has a past, within its sequence
    for (int entry = 0; entry < std::ssize(table_); ++entry) {
      if (const int start = entry % sequence_pages_ * info_.page_tokens; start < past)
        starts[table_of(pool)[entry]] = start;
    }
    const int first_head = pool.is_split() ? rank * pool.heads : 0;
    for (const auto& [page, start] : starts) {
      std::vector<std::uint8_t> bytes;
      for (int head = first_head; head < first_head + pool.heads; ++head) {
        for (int position = start; position < start + info_.page_tokens; ++position) {
          for (int column = head * pool.width; column < (head + 1) * pool.width; ++column)
            append(bytes, position < past ? expected_.past_sizes[index] * past_value(index, position, column) : NAN,
                   pool);
        }
      }
      write(rank, address + std::size_t{strides.page} * page, bytes);
    }
  }

  void step(runtime::Team& bucket, const std::vector<Row>& rows) {
    const auto column = [&](const auto& value_of) {
      std::vector<int> values(rows.size());
      std::ranges::transform(rows, values.begin(), value_of);
      return values;
    };
    for (int rank = 0; rank < info_.ranks; ++rank) {
      const runtime::Bindings& own = model().rows(rank);
      write(rank, own.at("token_ids"),
            column([this](const Row& row) { return token_at(row.position, info_.vocabulary); }));
      write(rank, own.at("positions"), column(&Row::position));
      write(rank, own.at("sequence_ids"), column(&Row::sequence));
      write(rank, own.at("sampling"), std::vector<abi::Sampling>(rows.size()));
      model().device(rank).fill(own.at("logits"), 0xFF, sizeof(float) * rows.size() * info_.logits_stride);
    }
    take_step(bucket, column(&Row::stored));
  }

  /// NaNs unless all are numbers, and the step chose the best.
  std::vector<float> sampled_logits(int rank, int row) {
    const runtime::Bindings& own = model().rows(rank);
    const auto all = read<float>(rank, own.at("logits") + sizeof(float) * row * info_.logits_stride, info_.vocabulary);
    const bool is_sound =
        std::isfinite(std::reduce(all.begin(), all.end())) &&
        read<int>(rank, own.at("next_tokens") + sizeof(int) * row, 1)[0] == std::ranges::max_element(all) - all.begin();
    std::vector<float> sampled;
    for (int column = 0; column < info_.vocabulary; column += expected_.column_step)
      sampled.push_back(is_sound ? all[column] : NAN);
    return sampled;
  }

  /// The worst of its logits and of each row that it appended.
  double row_error(int rank, int index, const Row& row) {
    const float* wanted = &stored_[stored_.size() / (expected_.starts.size() * expected_.length) * row.stored];
    RelativeError of_logits;
    for (const float logit : sampled_logits(rank, index)) of_logits.add(logit, *wanted++);
    double worst = of_logits.value();
    for (const std::size_t compared : compared_pools(pools())) {
      const Pool& pool = pools()[compared];
      const auto [address, strides] = model().cache(rank).pools[compared];
      const std::size_t page = table_of(pool)[row.sequence * sequence_pages_ + row.position / info_.page_tokens];
      const runtime::Address first =
          address + page * strides.page + row.position % info_.page_tokens * std::size_t{strides.token};
      const int parts = pool.is_split() ? info_.ranks : 1;
      const float* own = wanted + rank % parts * pool.heads * pool.width;
      RelativeError error;
      for (int head = 0; head < pool.heads; ++head) {
        const runtime::Address values = first + head * strides.head;
        if (pool.value_bytes == 1) {
          for (const std::uint8_t code : read<std::uint8_t>(rank, values, pool.width))
            error.add(abi::E4M3::value(code), *own++);
        } else {
          for (const std::uint16_t code : read<std::uint16_t>(rank, values, pool.width)) error.add(widen(code), *own++);
        }
      }
      worst = std::max(worst, error.value());
      wanted += parts * pool.heads * pool.width;
    }
    return worst;
  }

  int context_;
  int sequence_pages_;
  int own_pages_;
  std::vector<int> table_;
  std::vector<int> window_table_;
};

}  // namespace
}  // namespace megaloom::self_test

// NOLINTNEXTLINE(bugprone-exception-escape)
int main() { return megaloom::self_test::SelfTest::main<megaloom::self_test::DecoderTest>(); }
