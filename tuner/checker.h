#pragma once

#include "core/reference/reference.h"
#include "tuner/kernels.h"
#include "workloads/workload.h"

namespace megaloom {

/// Keeps one shape of a model on a device and admits only kernels that compute it rightly. The default plan is held
/// against the reference on the first layers; each candidate is then held against that plan at full depth. Every check
/// takes several steps on changing tokens, from the same seeded KV cache.
class Checker {
 public:
  /// `base` pins knobs of that default.
  /// Throws WrongResult if the default plan disagrees with the reference. The first two arguments must outlive it.
  Checker(launcher::Device& device, const Workload& workload, const Target& target, KernelBuilder build,
          const Knobs& base = {});

  /// Returns a session whose last step ran at the target's batch and context, or throws WrongResult.
  std::unique_ptr<Session> admit(Kernel kernel);

  /// A session that has not been checked.
  std::unique_ptr<Session> open(Kernel kernel);
  /// Takes a session through the steps of a check.
  std::vector<std::vector<float>> logits_of(Session& session);

  [[nodiscard]] const std::vector<Row>& last_step() const { return steps_.back(); }
  [[nodiscard]] const Residence& residence() const { return *residence_; }

 private:
  const Workload& workload_;
  std::vector<std::vector<Row>> steps_;
  std::unique_ptr<Residence> residence_;
  std::vector<std::vector<float>> expected_;
};

/// Copies the positions before a row from a device's cache to the reference's.
void share_past(Residence& residence, Reference& reference, const Graph& graph, const Row& row);

/// |actual - expected| / |expected|; infinite if anything is not finite.
double relative_error(const std::vector<float>& actual, const std::vector<float>& expected);

}  // namespace megaloom
