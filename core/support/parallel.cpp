#include "core/support/parallel.h"

#include <atomic>
#include <future>
#include <vector>

namespace megaloom {

void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& body) {
  static const std::int64_t kCores = std::thread::hardware_concurrency();
  std::atomic<std::int64_t> next = 0;
  const auto work = [&] {
    for (std::int64_t index = next++; index < count; index = next++) body(index);
  };
  std::vector<std::future<void>> helpers;
  while (std::ssize(helpers) + 1 < std::min(count, kCores)) helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace megaloom
