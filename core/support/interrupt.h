#pragma once

#include <functional>
#include <thread>

namespace megaloom {

/// While it lives, Ctrl-C or SIGTERM runs `last_words` on a thread of its own and then ends the process, whatever the
/// other threads are in the middle of. The exit code is 128 plus the signal. There may be only one at a time.
class InterruptWatch {
 public:
  explicit InterruptWatch(std::function<void()> last_words);
  ~InterruptWatch();
  InterruptWatch(const InterruptWatch&) = delete;
  InterruptWatch& operator=(const InterruptWatch&) = delete;

 private:
  std::jthread watcher_;
};

}  // namespace megaloom
