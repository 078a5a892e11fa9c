#pragma once

#include <chrono>
#include <optional>

#include "db/updates.h"
#include "remote/remote.h"

namespace megaloom::remote {

/// What the agent sends twice a second, so that silence means a lost connection.
struct Report {
  std::string notices;  ///< whole lines
  std::vector<StudyUpdate> updates;
  std::vector<Result> results;  ///< one in the last report
};

std::string encode(const Request& request);
std::string encode(const Report& report);
Request decode_request(const std::string& bytes);
Report decode_report(const std::string& bytes);

/// Messages over a stream in which other text may lie between them, such as a login's greeting. It never blocks for
/// longer than a tick.
class Wire {
 public:
  static constexpr std::chrono::milliseconds kTick{50};

  /// The two may be one socket.
  Wire(int input, int output);

  void post(const std::string& message);
  /// Sends and receives what it can, after waiting up to a tick for either.
  void exchange();
  /// The next message that has come whole. Other text before it becomes notices.
  std::optional<std::string> take();

  [[nodiscard]] bool has_sent_all() const { return sent_ == outgoing_.size(); }
  [[nodiscard]] bool is_closed() const { return is_closed_; }
  /// Whether the other end has stopped reading. What it sent before may still come.
  [[nodiscard]] bool is_unheard() const { return is_unheard_; }
  /// Since a byte last passed. Ticks are counted and no clock is read, so a laptop's sleep is not part of it.
  [[nodiscard]] std::chrono::milliseconds silence() const { return silence_; }

 private:
  int input_;
  int output_;
  std::string incoming_;
  std::string outgoing_;
  std::size_t sent_ = 0;
  bool is_closed_ = false;
  bool is_unheard_ = false;
  std::chrono::milliseconds silence_{};
};

}  // namespace megaloom::remote
