#pragma once

#include "core/ir/routing.h"
#include "manifest/arch.h"
#include "manifest/serving_abi.h"

namespace megaloom {

/// The machine and the shapes that a plan is made for.
struct Target {
  /// In speculative decoding.
  enum class Duty : std::uint8_t { kNone, kChecks, kDrafts };

  int workers = 132;  ///< one per SM
  Arch arch;
  int batch = 1;      ///< the plan runs a step of any number of tokens up to this
  int context = 1;    ///< the plan is tuned for this length and runs any
  int sequences = 0;  ///< that it is tuned for, if prompts make them fewer than the tokens
  Routing routing;    ///< that it is tuned for; it runs any
  Duty duty = Duty::kNone;

  static Target on(const Chip& chip, int batch = 1, int context = 1) {
    return {chip.workers, chip.arch, batch, context};
  }

  [[nodiscard]] Chip chip() const { return {workers, arch}; }
  [[nodiscard]] int sequence_count() const { return sequences > 0 ? sequences : batch; }
  [[nodiscard]] bool has_prompts() const { return sequence_count() < batch; }
  /// Whether its further tokens are drafts, whose logits are all read.
  [[nodiscard]] bool checks_drafts() const { return duty == Duty::kChecks && batch <= abi::kMostChecked; }
  bool operator==(const Target&) const = default;
  [[nodiscard]] Bounds bounds() const { return {{kTokens, batch}, {kSequences, batch}, {kContext, context}}; }
};

/// Every rank runs the same plan on its own shard of the weights.
struct Ranks {
  static constexpr int kMost = 8;

  std::vector<int> devices = {0};  ///< all the same, or all different

  [[nodiscard]] int count() const { return static_cast<int>(devices.size()); }
  [[nodiscard]] int per_device() const { return devices.front() == devices.back() ? count() : 1; }
  [[nodiscard]] int gpus() const { return count() / per_device(); }
};

/// What the choice of tiles decides.
struct TileTraits {
  enum class Instruction : std::uint8_t {
    kMma,    ///< up to 32 tokens, in registers; built for latency
    kWgmma,  ///< large batches; where a card lacks that instruction, the same tiles on mma
  };
  enum class Signals : std::uint8_t { kOnlyCounters, kUsuallyCounters, kUsuallyInData };

  Instruction instruction = Instruction::kMma;
  Signals signals = Signals::kOnlyCounters;
  bool takes_chunks = false;     ///< several tokens of a step may belong to one sequence
  bool fuses_row_norms = false;  ///< into matmuls, whose inputs must then pass through registers
  bool fuses_groupings = false;  ///< into the router's top-k, which one task must then do for all tokens

  [[nodiscard]] bool is_wide() const { return instruction == Instruction::kWgmma; }
};

inline constexpr int kMmaTokens = 8;  ///< the columns of one mma
inline constexpr int kMaxNarrowBatch = 32;
inline constexpr int kMaxContext = 1 << 24;
inline constexpr int kMaxSequences = 128;
inline constexpr int kMaxStepTokens = 2048;
inline constexpr int kUsualStepTokens = 512;
inline constexpr int kMaxTokensWithoutCache = 8192;
inline constexpr int64_t kConsumerWarps = 8;

}  // namespace megaloom
