#include "core/support/activity.h"

#include <fmt/core.h>
#include <unistd.h>

#include <condition_variable>
#include <optional>

#include "core/support/log.h"

namespace megaloom {

void Activity::show(const std::stop_token& stop) const {
  const std::chrono::seconds period(isatty(STDERR_FILENO) != 0 ? 1 : 10);
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any alarm;
  std::optional<Progress> progress;
  for (auto elapsed = period; !alarm.wait_for(lock, stop, period, [&] { return stop.stop_requested(); });
       elapsed += period) {
    const double fraction = total_ > 0 ? static_cast<double>(done_) / static_cast<double>(total_) : 0;
    const std::string share = total_ > 0 ? fmt::format("{:.0f}% after ", 100 * fraction) : "";
    if (!progress) progress.emplace();
    progress->report(fraction, fmt::format("{}: {}{} s", name_, share, elapsed.count()));
  }
}

}  // namespace megaloom
