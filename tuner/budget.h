#pragma once

#include <chrono>
#include <deque>
#include <optional>

#include "tuner/trials/orders.h"

namespace megaloom {

/// Shares a tune's time among its shapes, and ends each search early enough for what must follow it: the trials under
/// way, the final round and the winner's trace. It learns what those cost from the trials. Times count from the start
/// of the tune.
class Budget {
 public:
  using Seconds = std::chrono::duration<double>;

  /// With no limit, the search gets a minute, and the rest takes what it takes.
  Budget(std::optional<Seconds> limit, std::vector<double> weights);

  /// Call it for each shape in turn.
  void begin_shape(Seconds now);
  void note(const Answer& answer, Seconds now);
  /// The share of this shape's search that is over: 0 until its first answer.
  [[nodiscard]] double spent(Seconds now) const;
  /// When the tune will end at the latest, if that is well past the budget and whatever was foretold before.
  std::optional<Seconds> foretell_overrun();
  /// What a trial waits before it can run.
  [[nodiscard]] Seconds preparation() const;

 private:
  [[nodiscard]] Seconds closing() const;
  [[nodiscard]] Seconds least_search(std::size_t shape) const;
  [[nodiscard]] Seconds end_of_search() const;

  Seconds total_;
  Seconds least_search_;  ///< over all shapes
  Seconds promised_;
  std::vector<double> weights_;
  std::size_t begun_ = 0;  ///< shapes
  Seconds start_{};        ///< of this shape, as are the next two
  Seconds deadline_{};
  std::optional<Seconds> first_answer_;
  std::deque<Seconds> preparations_;  ///< of the latest trials
  std::deque<double> runs_;
};

}  // namespace megaloom
