#include "core/support/interrupt.h"

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>

namespace megaloom {
namespace {

std::mutex last_words_mutex;
std::function<void()> current_last_words;
thread_local bool is_in_last_words = false;

sigset_t interrupts() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  return signals;
}

void answer_interrupts(bool ignores_ctrl_c) {
  const sigset_t signals = interrupts();
  for (int caught = 0; sigwait(&signals, &caught) == 0;) {
    const std::scoped_lock lock(last_words_mutex);
    if (current_last_words) {
      is_in_last_words = true;
      current_last_words();
      std::fflush(stdout);
      std::_Exit(128 + caught);
    }
    if (caught == SIGINT && ignores_ctrl_c) continue;
    // Dying of the signal, rather than exiting, is what stops a shell's loop.
    std::signal(caught, SIG_DFL);
    release_interrupts();
    std::raise(caught);
  }
}

}  // namespace

void take_over_interrupts() {
  const sigset_t signals = interrupts();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  struct sigaction inherited = {};
  sigaction(SIGINT, nullptr, &inherited);
  std::thread(answer_interrupts, inherited.sa_handler == SIG_IGN).detach();
}

void release_interrupts() {
  const sigset_t signals = interrupts();
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
}

bool is_answering_interrupt() { return is_in_last_words; }

InterruptWatch::InterruptWatch(std::function<void()> last_words) {
  const std::scoped_lock lock(last_words_mutex);
  current_last_words = std::move(last_words);
}

InterruptWatch::~InterruptWatch() {
  const std::scoped_lock lock(last_words_mutex);
  current_last_words = nullptr;
}

}  // namespace megaloom
