#include "core/support/log.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

namespace megaloom {
namespace {

constexpr const char* kClearLine = "\r\x1b[K";

}  // namespace

std::string one_line(std::string_view text) {
  std::string line(text);
  std::ranges::replace_if(line, [](unsigned char letter) { return letter < ' ' || letter == 127; }, ' ');
  return line;
}

void notice(std::string_view text) { std::fputs(("megaloom: " + one_line(text) + "\n").c_str(), stderr); }

Progress::Progress() {
  winsize size{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0) columns_ = size.ws_col;
}

Progress::~Progress() {
  if (columns_ > 0) std::fputs(kClearLine, stderr);
}

void Progress::report(double fraction, std::string_view text) const {
  if (columns_ == 0) return notice(text);
  constexpr int kWidth = 20;
  const std::string done(static_cast<std::size_t>(std::clamp(fraction, 0.0, 1.0) * kWidth), '#');
  const std::string line = fmt::format("[{:{}}] {}", done, kWidth, one_line(text));
  std::fputs((kClearLine + line.substr(0, columns_ - 1)).c_str(), stderr);
}

}  // namespace megaloom
