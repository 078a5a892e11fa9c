#pragma once

// Runs every bucket's kernel on seeded weights, and compares its results with stored ones. Every rank is judged. Ranks
// that have a GPU each take the first visible ones.
// Exits with 0, with 3 for a wrong result, with 6 if the machine lacks something, and otherwise with 1.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <cstring>

#include "export/self_test/expectation.h"
#include "runtime/c/handles.h"

namespace megaloom::self_test {

class SelfTest {
 public:
  template <class Test>
  static int main() {
    try {
      Test test;
      bool passes = true;
      for (runtime::Team& bucket : test.model().buckets()) {
        const double error = test.error_of(bucket);
        std::printf("%s: a step of %d tokens on %s has an error of %.2g, and %.2g is allowed\n",
                    error <= test.expected_.tolerance ? "ok" : "WRONG", bucket.manifest().batch,
                    test.model().device().name().c_str(), error, test.expected_.tolerance);
        passes = passes && error <= test.expected_.tolerance;
      }
      return passes ? 0 : exit_code(Failure::kWrongResult);
    } catch (const Error& error) {
      std::fprintf(stderr, "error: %s\n", error.what());
      return exit_code(error.failure());
    }
  }

 protected:
  /// Of some values together.
  class RelativeError {
   public:
    void add(double actual, double wanted) {
      difference_ += std::pow(actual - wanted, 2);
      size_ += wanted * wanted;
    }
    [[nodiscard]] double value() const {
      if (!std::isfinite(difference_)) return INFINITY;
      return difference_ == 0 ? 0 : std::sqrt(difference_ / size_);
    }

   private:
    double difference_ = 0;
    double size_ = 0;
  };

  SelfTest() : stored_(expected_.rows.size() / sizeof(float)) {
    std::memcpy(stored_.data(), expected_.rows.data(), expected_.rows.size());
    succeed(megaloom_get_info(&info_, &error_));
  }

  void create(const megaloom_setup& setup) {
    megaloom_model* made = nullptr;
    succeed(megaloom_create_with(&setup, nullptr, &made, &error_));
    handle_.reset(made);
    succeed(megaloom_load_random(made, nullptr, &error_));
  }

  runtime::Model& model() { return *handle_->model; }  // NOLINT(bugprone-unchecked-optional-access): a handle has one

  template <class Value>
  void write(int rank, runtime::Address address, const std::vector<Value>& values) {
    model().device(rank).upload(address, std::as_bytes(std::span(values)));
  }

  template <class Value>
  std::vector<Value> read(int rank, runtime::Address address, std::size_t count) {
    std::vector<Value> values(count);
    model().device(rank).download(address, std::as_writable_bytes(std::span(values)));
    return values;
  }

  /// Gives each row of a step one of the stored routes, and takes the step.
  void take_step(runtime::Team& bucket, const std::vector<int>& stored_rows, int sequence_tokens = 0) {
    for (int rank = 0; rank < info_.ranks; ++rank) {
      for (std::size_t router = 0; router < expected_.pin_inputs.size(); ++router) {
        const auto [address, stride] = bucket.ranks()[rank]->rows(expected_.pin_inputs[router]);
        const std::size_t top_k = expected_.routes[0].size() / expected_.pin_inputs.size();
        std::vector<int> pins(stored_rows.size() * stride / sizeof(int), -1);
        for (std::size_t row = 0; row < stored_rows.size(); ++row) {
          std::copy_n(&expected_.routes[stored_rows[row] % expected_.routes.size()][router * top_k], top_k,
                      &pins[row * stride / sizeof(int)]);
        }
        write(rank, address, pins);
      }
    }
    bucket.enqueue_directly(static_cast<int>(stored_rows.size()), sequence_tokens);
    bucket.finish();
  }

  static float widen(std::uint16_t bf16) { return std::bit_cast<float>(std::uint32_t{bf16} << 16); }
  /// Of a value that bfloat16 holds exactly.
  static std::uint16_t narrow(float value) { return std::bit_cast<std::uint32_t>(value) >> 16; }

  const Expectation expected_ = expect();
  std::vector<float> stored_;
  megaloom_info info_{};

 private:
  void succeed(megaloom_status status) const {
    if (status != MEGALOOM_OK)
      throw Error(status == MEGALOOM_ERROR_ENVIRONMENT ? Failure::kEnvironment : Failure::kBug, error_.message);
  }

  megaloom_error error_{};
  std::unique_ptr<megaloom_model> handle_;
};

}  // namespace megaloom::self_test
