#pragma once

#include <functional>

namespace megaloom {

/// Blocks Ctrl-C and SIGTERM, and waits for them on a thread of its own. Call it before any other thread starts. A
/// handler would not do: NVRTC installs its own while it compiles, and that one exits with 4.
void take_over_interrupts();
/// Undoes the blocking in this thread, which is about to become another program.
void release_interrupts();
/// Whether this thread is running a watch's last words.
bool is_answering_interrupt();

/// While it lives, an interrupt runs `last_words` and then ends the process, whatever the other threads are in the
/// middle of. The exit code is 128 plus the signal. There may be only one at a time.
class InterruptWatch {
 public:
  explicit InterruptWatch(std::function<void()> last_words);
  ~InterruptWatch();
  InterruptWatch(const InterruptWatch&) = delete;
  InterruptWatch& operator=(const InterruptWatch&) = delete;
};

}  // namespace megaloom
