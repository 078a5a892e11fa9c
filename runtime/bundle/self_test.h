#pragma once

// Runs every bucket's kernel on seeded weights, through the C interface, and compares its results with stored ones.
// Exits with 0, with 3 for a wrong result, with 6 if the machine lacks something, and otherwise with 1.

#include <algorithm>
#include <cstdio>
#include <deque>

#include "runtime/bundle/model.h"
#include "runtime/launcher/error.h"

namespace megaloom::bundle {

class SelfTest {
 public:
  template <class Test>
  static int main() {
    try {
      Test test;
      bool passes = true;
      for (const auto& bucket : test.model_->model->buckets()) {
        const double error = test.error_of(*bucket);
        std::printf("%s: a step of %d tokens on %s has an error of %.2g, and %.2g is allowed\n",
                    error <= test.expected_.tolerance ? "ok" : "WRONG", bucket->manifest().batch,
                    test.gpu_.name().c_str(), error, test.expected_.tolerance);
        passes = passes && error <= test.expected_.tolerance;
      }
      return passes ? 0 : 3;
    } catch (const launcher::Error& error) {
      std::fprintf(stderr, "error: %s\n", error.what());
      return error.kind() == launcher::Error::Kind::kEnvironment ? 6 : 1;
    }
  }

 protected:
  SelfTest() { succeed(bundle_get_info(&info_, &error_)); }

  void succeed(bundle_status status) const {
    if (status == BUNDLE_OK) return;
    throw launcher::Error(
        status == BUNDLE_ERROR_ENVIRONMENT ? launcher::Error::Kind::kEnvironment : launcher::Error::Kind::kFault,
        error_.message);
  }

  void adopt(bundle_model* model) {
    model_.reset(model);
    succeed(bundle_load_random(model, gpu_.stream(), &error_));
  }

  template <class Value>
  Value* zeros(std::int64_t count) {
    const launcher::Buffer& buffer = memory_.emplace_back(gpu_, count * sizeof(Value));
    buffer.fill(0);
    return buffer.as<Value>();
  }

  template <class Value>
  void write(const void* rows, const std::vector<Value>& values) {
    gpu_.upload(reinterpret_cast<launcher::Address>(rows), std::as_bytes(std::span(values)));
  }

  template <class Value>
  std::vector<Value> read(const void* rows, std::size_t count) {
    std::vector<Value> values(count);
    gpu_.download(reinterpret_cast<launcher::Address>(rows), std::as_writable_bytes(std::span(values)));
    return values;
  }

  /// Gives each row of a step one of the stored routes.
  void pin_experts(const std::vector<int>& stored) {
    for (const auto& bucket : model_->model->buckets()) {
      for (std::size_t router = 0;
           router < expected_.pin_inputs.size() && bucket->manifest().batch >= std::ssize(stored); ++router) {
        const auto [address, stride] = bucket->rows(expected_.pin_inputs[router]);
        const std::size_t top_k = expected_.routes[0].size() / expected_.pin_inputs.size();
        std::vector<int> pins(stored.size() * stride / sizeof(int), -1);
        for (std::size_t row = 0; row < stored.size(); ++row) {
          std::copy_n(&expected_.routes[stored[row] % expected_.routes.size()][router * top_k], top_k,
                      &pins[row * stride / sizeof(int)]);
        }
        gpu_.upload(address, std::as_bytes(std::span(pins)));
      }
    }
  }

  const Expectation expected_ = expect();
  launcher::CudaDevice gpu_;
  std::deque<launcher::Buffer> memory_;
  bundle_info info_{};
  bundle_error error_{};
  std::unique_ptr<bundle_model, decltype(&bundle_destroy)> model_{nullptr, bundle_destroy};
};

}  // namespace megaloom::bundle
