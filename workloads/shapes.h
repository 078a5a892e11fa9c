#pragma once

// The part of a workload, and the steps of it, that a user asks for.

#include "core/ir/target.h"
#include "workloads/workload.h"

namespace megaloom {

/// All of it if `layers` is 0. Refuses more than it has.
Workload open_first_layers(const std::string& name, int layers, const Precision& precision = {});

void require_decoder(const Workload& workload, const char* asker);

struct StepShapes {
  std::vector<int> batches;   ///< none for the default
  std::vector<int> contexts;  ///< none for the default
  int prompt = 0;             ///< tokens of one prompt, in place of a batch
  std::string routing;

  /// Every pair of batch and context, each checked against the model's limits.
  [[nodiscard]] std::vector<Target> targets(const Workload& workload, const Chip& chip) const;
  /// Refuses lists.
  [[nodiscard]] Target only_target(const Workload& workload, const Chip& chip) const;
};

/// The fewest ranks that a workload of this name makes sense on.
int least_ranks(const std::string& name);

}  // namespace megaloom
