#pragma once

#include <string>
#include <vector>

#include "core/ir/grouping.h"
#include "core/ir/region.h"

namespace megaloom {

enum class Lowering : std::uint8_t {
  kCounter,  ///< release-add, then acquire: orders everything that the producers did
  kInData,   ///< the consumer polls the payload until the poison is gone: publishes that payload and nothing else
};

/// Ties a task grid to an event tensor: a task reaches the events whose blocks its region meets.
struct Edge {
  int grid = 0;
  Region region;

  bool operator==(const Edge&) const = default;
};

/// An array of events. Each stands for one block of a tensor and fires when the tasks that write it are done.
struct EventTensor {
  struct Axis {
    Extent extent;      ///< in elements of the tensor
    int64_t block = 1;  ///< elements per event

    bool operator==(const Axis&) const = default;
  };

  std::string name;
  TensorId payload = -1;  ///< none for a barrier
  Lowering lowering = Lowering::kCounter;
  std::vector<Axis> axes;  ///< with none it is one event, which every waiter takes from every notifier
  std::vector<Edge> notifiers;
  std::vector<Edge> waiters;
  /// If set, it has no axes but an event per group, whose count comes from the table. A task of a block reaches its own
  /// group's event; any other, those that the keys of its region's tokens list. In a Plan one Event stands for them
  /// all.
  Grouping grouping;
  /// Above 1, it has a rank axis before its others. A notifier reaches the rank that it sends to, and a waiter its own.
  /// Every rank sends alike, so a Plan holds one rank's events, with the counts of all.
  int ranks = 1;

  [[nodiscard]] int64_t size(const Bounds& bounds) const {
    int64_t count = 1;
    for (const Axis& axis : axes) count *= ceil_div(axis.extent.at(bounds), axis.block);
    return count;
  }
};

}  // namespace megaloom
