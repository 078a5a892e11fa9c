#pragma once

#include <csignal>

namespace megaloom::python {

/// NVRTC puts in signal handlers of its own while it compiles, and threads that do so at once may leave them behind.
class KeptHandlers {
 public:
  KeptHandlers() {
    sigaction(SIGINT, nullptr, &interrupt_);
    sigaction(SIGTERM, nullptr, &termination_);
  }
  ~KeptHandlers() {
    sigaction(SIGINT, &interrupt_, nullptr);
    sigaction(SIGTERM, &termination_, nullptr);
  }
  KeptHandlers(const KeptHandlers&) = delete;
  KeptHandlers& operator=(const KeptHandlers&) = delete;

 private:
  struct sigaction interrupt_ = {};
  struct sigaction termination_ = {};
};

}  // namespace megaloom::python
