#pragma once

#include <string>
#include <string_view>

namespace megaloom {

/// Control characters, which names in other people's files may hold, become spaces.
std::string one_line(std::string_view text);

/// One line on standard error.
void notice(std::string_view text);

/// A bar on a terminal, and plain lines in a log.
class Progress {
 public:
  Progress();
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void report(double fraction, std::string_view text) const;

 private:
  int columns_ = 0;  ///< 0 unless standard error is a terminal
};

}  // namespace megaloom
