#include "core/support/interrupt.h"

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>

namespace megaloom {
namespace {

std::atomic<int> caught_signal = 0;

}  // namespace

InterruptWatch::InterruptWatch(std::function<void()> last_words)
    : watcher_([speak = std::move(last_words)](const std::stop_token& stop) {
        while (caught_signal == 0 && !stop.stop_requested()) std::this_thread::sleep_for(std::chrono::milliseconds(10));
        if (caught_signal == 0) return;
        speak();
        std::fflush(stdout);
        std::_Exit(128 + caught_signal);
      }) {
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, [](int caught) { caught_signal = caught; });
}

InterruptWatch::~InterruptWatch() {
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, SIG_DFL);
}

}  // namespace megaloom
