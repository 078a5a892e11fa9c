#pragma once

// Runs every bucket's kernel on seeded weights, through the C interface, and compares its results with stored ones.
// Every rank is judged. Ranks that have a GPU each take the first visible ones.
// Exits with 0, with 3 for a wrong result, with 6 if the machine lacks something, and otherwise with 1.

#include <algorithm>
#include <cstdio>
#include <deque>

#include "manifest/error.h"
#include "runtime/bundle/model.h"

namespace megaloom::bundle {

class SelfTest {
 public:
  template <class Test>
  static int main() {
    try {
      Test test;
      bool passes = true;
      for (const runtime::Team& bucket : test.model_->model->buckets()) {
        const double error = test.error_of(bucket);
        std::printf("%s: a step of %d tokens on %s has an error of %.2g, and %.2g is allowed\n",
                    error <= test.expected_.tolerance ? "ok" : "WRONG", bucket.manifest().batch,
                    test.gpu_.name().c_str(), error, test.expected_.tolerance);
        passes = passes && error <= test.expected_.tolerance;
      }
      return passes ? 0 : 3;
    } catch (const Error& error) {
      std::fprintf(stderr, "error: %s\n", error.what());
      return error.failure() == Failure::kEnvironment ? 6 : 1;
    }
  }

 protected:
  SelfTest() {
    succeed(bundle_get_info(&info_, &error_));
    for (int gpu = 0; gpu < info_.gpus; ++gpu) streams_.push_back(gpu_.peer(gpu).stream());
    for (int rank = 0; rank < info_.ranks; ++rank)
      buffers_.push_back({gpu_of(rank).ordinal(), zeros<char>(rank, info_.workspace_bytes), info_.workspace_bytes});
  }

  runtime::CudaDevice& gpu_of(int rank) { return gpu_.peer(rank % info_.gpus); }

  void succeed(bundle_status status) const {
    if (status == BUNDLE_OK) return;
    throw Error(status == BUNDLE_ERROR_ENVIRONMENT ? Failure::kEnvironment : Failure::kFault, error_.message);
  }

  void create() {
    bundle_model* model = nullptr;
    succeed(bundle_create(buffers_.data(), streams_.data(), &model, &error_));
    model_.reset(model);
    succeed(bundle_load_random(model, streams_.data(), &error_));
  }

  template <class Value>
  Value* zeros(int rank, std::int64_t count) {
    const runtime::Buffer& buffer = memory_.emplace_back(gpu_of(rank), count * sizeof(Value));
    buffer.fill(0);
    return buffer.as<Value>();
  }

  template <class Value>
  void write(int rank, const void* rows, const std::vector<Value>& values) {
    gpu_of(rank).upload(address_of(rows), std::as_bytes(std::span(values)));
  }

  template <class Value>
  std::vector<Value> read(int rank, const void* rows, std::size_t count) {
    std::vector<Value> values(count);
    gpu_of(rank).download(address_of(rows), std::as_writable_bytes(std::span(values)));
    return values;
  }

  /// Gives each row of a step one of the stored routes.
  void pin_experts(int rank, const std::vector<int>& stored) {
    for (const runtime::Team& bucket : model_->model->buckets()) {
      for (std::size_t router = 0;
           router < expected_.pin_inputs.size() && bucket.manifest().batch >= std::ssize(stored); ++router) {
        const auto [address, stride] = bucket.ranks()[rank]->rows(expected_.pin_inputs[router]);
        const std::size_t top_k = expected_.routes[0].size() / expected_.pin_inputs.size();
        std::vector<int> pins(stored.size() * stride / sizeof(int), -1);
        for (std::size_t row = 0; row < stored.size(); ++row) {
          std::copy_n(&expected_.routes[stored[row] % expected_.routes.size()][router * top_k], top_k,
                      &pins[row * stride / sizeof(int)]);
        }
        gpu_of(rank).upload(address, std::as_bytes(std::span(pins)));
      }
    }
  }

  const Expectation expected_ = expect();
  runtime::CudaDevice gpu_;
  std::deque<runtime::Buffer> memory_;
  bundle_info info_{};
  std::vector<bundle_stream> streams_;
  std::vector<bundle_buffers> buffers_;  ///< of each rank
  bundle_error error_{};
  std::unique_ptr<bundle_model, decltype(&bundle_destroy)> model_{nullptr, bundle_destroy};
};

}  // namespace megaloom::bundle
