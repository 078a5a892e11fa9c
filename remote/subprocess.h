#pragma once

#include <array>
#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace megaloom::remote {

/// A file descriptor that closes with this object.
class Descriptor {
 public:
  /// Throws for the -1 of a call that failed.
  explicit Descriptor(int number);
  ~Descriptor();
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  [[nodiscard]] int number() const { return number_; }

 private:
  int number_;
};

/// A program that keeps the terminal, so that it can ask for a password, but ignores its Ctrl-C. It gets SIGTERM when
/// this object or this process ends.
class Subprocess {
 public:
  /// `streams` become its standard input, output and error.
  Subprocess(const std::vector<std::string>& command, const std::array<int, 3>& streams,
             const std::filesystem::path& folder = ".");
  ~Subprocess();
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;

  void interrupt() const;
  /// Once it has ended, within that time; 128 plus the signal if one ended it.
  std::optional<int> exit_code(std::chrono::milliseconds patience = {});

 private:
  int pid_;
  std::optional<int> exit_code_;
};

}  // namespace megaloom::remote
