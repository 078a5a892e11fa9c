#pragma once

#include "runtime/kernel/launcher.h"

namespace megaloom::runtime {

/// The launchers of all ranks of one kernel, which may be just one. They must outlive it.
class Team {
 public:
  /// Tells each where the others' memory is.
  explicit Team(std::vector<Launcher*> ranks);

  // As a Launcher's. A step is one launch on each GPU.
  void enqueue(int tokens, int sequence_tokens = 0);
  void enqueue_directly(int tokens, int sequence_tokens = 0, std::span<const abi::Serving* const> servings = {});
  /// Waits for the queued steps. Throws if one hung, or had a row that was out of range. The team can then be used
  /// again.
  void finish();

  /// A step of the first `ranks` of several. With any left out, it can but time out.
  void launch(int tokens, int sequence_tokens, int ranks, std::span<const abi::Serving* const> servings = {});

  [[nodiscard]] const std::vector<Launcher*>& ranks() const { return ranks_; }
  [[nodiscard]] const Manifest& manifest() const { return ranks_.front()->manifest(); }

 private:
  std::vector<Launcher*> ranks_;
};

}  // namespace megaloom::runtime
