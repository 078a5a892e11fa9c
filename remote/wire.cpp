#include "remote/wire.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <csignal>
#include <sstream>
#include <utility>

#include "core/support/error.h"
#include "core/support/log.h"
#include "core/support/text.h"

namespace megaloom::remote {
namespace {

// A message follows a line of this word, the version and its size.
constexpr std::string_view kMarker = "MEGALOOM-REMOTE";
constexpr int kVersion = 2;  // of the messages
constexpr std::size_t kLongestLine = 1 << 16;

}  // namespace

Wire::Wire(int input, int output) : input_(input), output_(output) {
  std::signal(SIGPIPE, SIG_IGN);
  for (const int end : {input, output}) fcntl(end, F_SETFL, fcntl(end, F_GETFL) | O_NONBLOCK);
}

void Wire::post(const std::string& message) {
  if (message.size() > kMostBytes)
    throw InputError("--remote carries at most {} of files, not {}", human_bytes(kMostBytes),
                     human_bytes(std::ssize(message)));
  outgoing_.erase(0, std::exchange(sent_, 0));
  // srun passes output on line by line.
  outgoing_.append(fmt::format("\n{} {} {}\n", kMarker, kVersion, message.size())).append(message).append("\n");
}

void Wire::exchange() {
  std::array<pollfd, 2> ends = {{{is_closed_ ? -1 : input_, POLLIN}, {has_sent_all() ? -1 : output_, POLLOUT}}};
  const bool stirs = poll(ends.data(), ends.size(), kTick.count()) > 0;
  silence_ = stirs ? std::chrono::milliseconds() : silence_ + kTick;
  const auto has_failed = [](ssize_t count) { return count < 0 && errno != EAGAIN && errno != EINTR; };
  if (ends[0].revents != 0) {
    std::array<char, 1 << 16> bytes{};
    const ssize_t count = read(input_, bytes.data(), bytes.size());
    is_closed_ = count == 0 || has_failed(count);
    incoming_.append(bytes.data(), std::max<ssize_t>(count, 0));
  }
  if (ends[1].revents != 0) {
    const ssize_t count = write(output_, &outgoing_[sent_], outgoing_.size() - sent_);
    is_unheard_ = has_failed(count);
    sent_ = is_unheard_ ? outgoing_.size() : sent_ + std::max<ssize_t>(count, 0);
  }
}

std::optional<std::string> Wire::take() {
  while (true) {
    const std::size_t line_end = std::min(incoming_.find('\n'), kLongestLine);
    if (line_end >= incoming_.size()) return std::nullopt;
    const std::string line = incoming_.substr(0, line_end);
    if (!line.starts_with(kMarker)) {
      if (!line.empty()) notice(line);
      incoming_.erase(0, line_end + 1);
      continue;
    }
    int version = 0;
    std::size_t size = 0;
    std::istringstream(line.substr(kMarker.size())) >> version >> size;
    if (line.ends_with('\r') || size > kMostBytes)
      throw EnvironmentError("the command of --remote changes what passes through it; it must not make a terminal");
    if (version != kVersion)
      throw EnvironmentError("the two machines' versions of Megaloom cannot work together; install the same on both");
    if (incoming_.size() <= line_end + size) return std::nullopt;
    std::string message = incoming_.substr(line_end + 1, size);
    incoming_.erase(0, line_end + 1 + size);
    return message;
  }
}

}  // namespace megaloom::remote
