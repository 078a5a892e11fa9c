// Runs every bucket's kernel on seeded weights, through the C interface, and compares its logits with stored ones.
// Exits with 0, with 3 for a wrong result, with 6 if the machine lacks something, and otherwise with 1.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <deque>
#include <numeric>

#include "runtime/bundle/model.h"
#include "runtime/launcher/error.h"

namespace {

namespace launcher = megaloom::launcher;

class SelfTest {
 public:
  SelfTest() {
    succeed(bundle_get_info(&info_, &error_));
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
    model_.reset(model);
    succeed(bundle_load_random(model, gpu_.stream(), &error_));
  }

  bool run() {
    bool passes = true;
    for (const auto& bucket : model_->model->buckets()) {
      const int tokens = bucket->manifest().batch;
      for (std::size_t pool = 0; pool < 2 * static_cast<std::size_t>(info_.layers); ++pool) memory_[pool].fill(0);
      double error = 0;
      if (tokens > info_.max_sequences) {
        error = take_step(*bucket, 0, std::min(tokens, info_.max_context));
      } else {
        for (int position = 0; position < std::ssize(expected_.prompt); ++position)
          error = std::max(error, take_step(*bucket, position, 1));
      }
      std::printf("%s: a step of %d tokens on %s has an error of %.2g, and %.2g is allowed\n",
                  error <= expected_.tolerance ? "ok" : "WRONG", tokens, gpu_.name().c_str(), error,
                  expected_.tolerance);
      passes = passes && error <= expected_.tolerance;
    }
    return passes;
  }

 private:
  void succeed(bundle_status status) const {
    if (status == BUNDLE_OK) return;
    throw launcher::Error(
        status == BUNDLE_ERROR_ENVIRONMENT ? launcher::Error::Kind::kEnvironment : launcher::Error::Kind::kFault,
        error_.message);
  }

  template <class Value>
  Value* zeros(std::int64_t count) {
    const launcher::Buffer& buffer = memory_.emplace_back(gpu_, count * sizeof(Value));
    buffer.fill(0);
    return buffer.as<Value>();
  }

  void write(const void* rows, const std::vector<int>& values) {
    gpu_.upload(reinterpret_cast<launcher::Address>(rows), std::as_bytes(std::span(values)));
  }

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
      if (positions[row] < known) worst = std::max(worst, error_of(row, expected_.logits[positions[row]]));
    }
    return worst;
  }

  void pin_experts(const std::vector<int>& positions) {
    for (const auto& bucket : model_->model->buckets()) {
      for (std::size_t router = 0;
           router < expected_.pin_inputs.size() && bucket->manifest().batch >= std::ssize(positions); ++router) {
        const auto [address, stride] = bucket->rows(expected_.pin_inputs[router]);
        const std::size_t top_k = expected_.routes[0].size() / expected_.pin_inputs.size();
        std::vector<int> pins(positions.size() * stride / sizeof(int), -1);
        for (std::size_t row = 0; row < positions.size(); ++row) {
          std::copy_n(&expected_.routes[positions[row] % expected_.routes.size()][router * top_k], top_k,
                      &pins[row * stride / sizeof(int)]);
        }
        gpu_.upload(address, std::as_bytes(std::span(pins)));
      }
    }
  }

  double error_of(int row, const std::vector<float>& expected) {
    std::vector<float> logits(info_.vocabulary);
    int next = 0;
    gpu_.download(reinterpret_cast<launcher::Address>(buffers_.logits + std::int64_t{row} * info_.logits_stride),
                  std::as_writable_bytes(std::span(logits)));
    gpu_.download(reinterpret_cast<launcher::Address>(buffers_.next_tokens + row),
                  std::as_writable_bytes(std::span(&next, 1)));
    double difference = 0;
    for (std::size_t column = 0; column < expected.size(); ++column)
      difference += std::pow(logits[column * expected_.column_step] - expected[column], 2);
    if (!std::isfinite(difference) || next != std::ranges::max_element(logits) - logits.begin()) return INFINITY;
    return std::sqrt(difference / std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0));
  }

  const megaloom::bundle::Expectation expected_ = megaloom::bundle::expect();
  launcher::CudaDevice gpu_;
  std::deque<launcher::Buffer> memory_;  ///< the cache's pools come first
  bundle_info info_{};
  bundle_buffers buffers_{};
  bundle_error error_{};
  std::unique_ptr<bundle_model, decltype(&bundle_destroy)> model_{nullptr, bundle_destroy};
};

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape)
  try {
    return SelfTest().run() ? 0 : 3;
  } catch (const launcher::Error& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return error.kind() == launcher::Error::Kind::kEnvironment ? 6 : 1;
  }
}
