#pragma once

#include <atomic>
#include <cstdint>
#include <stop_token>
#include <string>
#include <thread>

namespace megaloom {

/// Shows that long work is under way, and how far it is, for as long as it lives. Work that ends soon shows nothing.
/// There may be only one at a time.
class Activity {
 public:
  /// `total` is 0 for work that cannot be counted.
  explicit Activity(std::string name, std::int64_t total = 0) : name_(std::move(name)), total_(total) {}

  /// From any thread.
  void advance(std::int64_t amount = 1) { done_ += amount; }

 private:
  void show(const std::stop_token& stop) const;

  std::string name_;
  std::int64_t total_;
  std::atomic<std::int64_t> done_ = 0;
  std::jthread display_{[this](const std::stop_token& stop) { show(stop); }};
};

}  // namespace megaloom
