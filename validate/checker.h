#pragma once

#include "codegen/kernels.h"
#include "core/reference/reference.h"
#include "validate/session.h"
#include "workloads/workload.h"

namespace megaloom {

/// Keeps one shape of a model on a device and admits only kernels that compute it rightly. The default plan is held
/// against the reference on the first layers; each candidate is then held against that plan at full depth. Every check
/// takes several steps on changing tokens, from the same seeded KV cache.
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
  std::vector<std::vector<float>> logits_of(Session& session);

  [[nodiscard]] const std::vector<Row>& last_step() const { return steps_.back(); }
  [[nodiscard]] const Residence& residence() const { return *residence_; }

 private:
  const Workload& workload_;
  std::vector<std::vector<Row>> steps_;
  std::unique_ptr<Residence> residence_;
  std::vector<std::vector<float>> expected_;
};

/// Checks every bucket's kernel on the model's first layers. Throws WrongResult if one is wrong.
void check_buckets(runtime::Device& device, KernelBuilder build, const Workload& workload,
                   const std::vector<Plan>& buckets);

/// Pins the rows of a decoder's last step to the experts that it chose.
void follow_routes(Decoder& leader, std::vector<Row>& rows);
/// Of Reference::regret, for a kernel that is followed.
inline constexpr float kMostRegret = 0.15F;

/// Copies the positions before a row from a device's cache to the reference's.
void share_past(Residence& residence, Reference& reference, const Graph& graph, const Row& row);

/// Of relative_error. Rounding to bfloat16 adds up like a random walk over the layers; unrelated logits differ by 1.4.
double logits_tolerance(const Workload& workload);
/// |actual - expected| / |expected|; infinite if anything is not finite.
double relative_error(const std::vector<float>& actual, const std::vector<float>& expected);

}  // namespace megaloom
