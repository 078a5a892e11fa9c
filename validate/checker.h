#pragma once

#include "codegen/kernels.h"
#include "core/reference/reference.h"
#include "validate/readings.h"
#include "validate/session.h"
#include "validate/tolerance.h"
#include "workloads/workload.h"

namespace megaloom {

/// Keeps one shape of a model on a device and admits only kernels that compute it rightly. The default plan is compared
/// with the reference on the first layers; each candidate is then compared with that plan at full depth. Every check
/// takes the same passages, and compares both the logits and what each layer leaves in the cache.
class Checker {
 public:
  /// `base` pins knobs of that default.
  /// Throws WrongResult if the default plan disagrees with the reference. The first two arguments must outlive it.
  Checker(runtime::Device& device, const Workload& workload, const Target& target, KernelBuilder build,
          const Knobs& base = {});

  /// Returns a session whose last step ran at the target's batch and context, or throws WrongResult.
  std::unique_ptr<Session> admit(Kernel kernel);

  /// A session that has not been checked.
  std::unique_ptr<Session> open(Kernel kernel);
  /// Takes a session through the steps of a check.
  Outputs logits_of(Session& session);

  [[nodiscard]] const std::vector<Row>& last_step() const { return passages_.back().steps.back(); }
  [[nodiscard]] const Residence& residence() const { return *residence_; }

 private:
  Readings read(Session& session);

  const Workload& workload_;
  Target target_;
  KernelBuilder build_;
  Knobs base_;
  Tolerance tolerance_;
  std::vector<Passage> passages_;
  std::unique_ptr<Residence> residence_;
  Readings expected_;
};

/// Checks every bucket's kernel on the model's first layers. Throws WrongResult if one is wrong.
void check_buckets(runtime::Device& device, KernelBuilder build, const Workload& workload,
                   const std::vector<Plan>& buckets);

/// Pins the rows of a decoder's last step to the experts that it chose.
void follow_routes(Decoder& leader, std::vector<Row>& rows);
/// Of Reference::regret, for a kernel that is followed.
inline constexpr float kMostRegret = 0.15F;

/// Copies what a device's cache has of a row's sequence, before that row, to the reference's.
void share_past(Residence& residence, Reference& reference, const Row& row);

/// The usual one at full depth.
double logits_tolerance(const Workload& workload);

}  // namespace megaloom
