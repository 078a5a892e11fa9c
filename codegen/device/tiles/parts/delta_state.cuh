#pragma once

#include "codegen/device/runtime/consumer.cuh"
#include "codegen/device/runtime/loader.cuh"
#include "codegen/device/tiles/parts/functions.cuh"

namespace megaloom::device {

/// One head of one sequence of Gated DeltaNet, for that sequence's rows of a step. Its *channels* are its query, its
/// key and its value, side by side.
template <class Config>
struct DeltaHead {
  enum Operands : unsigned char {
    kOutput,
    kQuery,
    kKey,
    kValue,
    kGate,
    kRate,
    kDecay,
    kFilter,
    kDecayWeights,
    kGain,
    kState,
    kHistory,
    kChunks
  };

  static constexpr int kKeyDim = Config::kKeyDim;
  static constexpr int kValueDim = Config::kValueDim;
  static constexpr int kTaps = Config::kTaps;
  static constexpr int kChannels = 2 * kKeyDim + kValueDim;

  // Of part 0, 1 or 2: the query, the key or the value.
  static MEGALOOM_DEVICE constexpr int width(int part) { return part < 2 ? kKeyDim : kValueDim; }
  [[nodiscard]] MEGALOOM_DEVICE const char* input(const TaskView& task, int part, int token) const {
    return task.row(kQuery + part, first_token + token) + 2 * (part < 2 ? head / Config::kGroup : head) * width(part);
  }
  [[nodiscard]] MEGALOOM_DEVICE const char* filter(const TaskView& task, int part) const {
    const int own = among_ranks(task) / (part < 2 ? Config::kGroup : 1);
    return task.row(kFilter) + 2 * kTaps * (part * (Config::kAllHeads / Config::kGroup) * kKeyDim + own * width(part));
  }

  [[nodiscard]] MEGALOOM_DEVICE char* values(const TaskView& task, int operand, int token) const {
    return task.row(operand, first_token + token) + 2 * head * kValueDim;
  }
  /// The word that holds its one value of a row, and that value.
  [[nodiscard]] MEGALOOM_DEVICE const char* word_of(const TaskView& task, int operand, int token) const {
    return task.row(operand, first_token + token) + 4 * (head / 2);
  }
  [[nodiscard]] MEGALOOM_DEVICE float value_in(Words<1> word) const {
    return head % 2 == 0 ? low_bf16(word.word[0]) : high_bf16(word.word[0]);
  }

  [[nodiscard]] MEGALOOM_DEVICE bool has_past() const { return place.position > 0; }
  [[nodiscard]] MEGALOOM_DEVICE StateCopies copies(const TaskView& task) const {
    const auto own = static_cast<u32>(place.sequence);
    return task.launch().state_copies != nullptr ? task.launch().state_copies[own] : StateCopies{own, own};
  }
  [[nodiscard]] MEGALOOM_DEVICE char* state(const TaskView& task, u32 copy) const {
    return task.row(kState, static_cast<int>(copy)) + head * 4 * kValueDim * kKeyDim;
  }
  /// Oldest first.
  [[nodiscard]] MEGALOOM_DEVICE char* history(const TaskView& task, u32 copy, int row) const {
    return task.row(kHistory, static_cast<int>(copy)) + (head * (kTaps - 1) + row) * 2 * kChannels;
  }

  /// Turns a token's input into the logarithm of its decay, to base 2.
  struct Decay {
    MEGALOOM_DEVICE Decay(const TaskView& task, const DeltaHead& head) {
      const char* own = task.row(kDecayWeights) + 4 * head.among_ranks(task);
      scale = -kLog2E * functions::exp(as_float(load_constant<1>(own).word[0]));
      bias = as_float(load_constant<1>(own + 4 * Config::kAllHeads).word[0]);
    }
    MEGALOOM_DEVICE float operator()(float input) const { return scale * functions::softplus(input + bias); }

    float scale;
    float bias;
  };

  [[nodiscard]] MEGALOOM_DEVICE int among_ranks(const TaskView& task) const {
    return task.rank() * Config::kHeads + head;
  }

  int head;
  int first_token;
  int tokens;
  Place place;  ///< of the first
};

/// A head's matrix, in registers as the accumulators of mma. A warp has 16 rows, one for each element of a value. Of
/// every 16 columns, a lane has four adjacent ones, in two rows that are 8 apart: the order of a key's elements is
/// free.
template <class Config>
struct DeltaState {
  static constexpr int kSteps = Config::kKeyDim / 16;
  static constexpr int kWarps = Config::kValueDim / 16;  ///< the others hold zeros
  static constexpr int kWarpBytes = 16 * 4 * Config::kKeyDim;
  static constexpr int kPageWarps = kPageBytes / kWarpBytes;

  static MEGALOOM_DEVICE void stream(Loader& loader, const char* source) {
    MEGALOOM_NO_UNROLL
    for (int first = 0; first < kWarps; first += kPageWarps) {
      const int bytes = least(kPageWarps, kWarps - first) * kWarpBytes;
      loader.open_page(bytes);
      loader.copy(0, source + first * kWarpBytes, bytes);
      loader.close_page();
    }
  }

  MEGALOOM_DEVICE void take(Consumer& consumer) {
    const int thread = thread_index();
    MEGALOOM_NO_UNROLL
    for (int first = 0; first < kWarps; first += kPageWarps) {
      const char* rows = consumer.take_page() + (offset(thread) - first * kWarpBytes);
      if (has_rows(thread) && thread / 32 / kPageWarps * kPageWarps == first) {
        MEGALOOM_UNROLL
        for (int i = 0; i < 2 * kSteps; ++i) {
          const auto piece = *reinterpret_cast<const Words<4>*>(rows + i % 2 * kWarpBytes / 2 + i / 2 * 64);
          MEGALOOM_UNROLL
          for (int column = 0; column < 4; ++column) at(i / 2, i % 2, column) = as_float(piece.word[column]);
        }
      }
      consumer.release_page(thread % 32);
    }
  }

  MEGALOOM_DEVICE void store(char* destination) {
    const int thread = thread_index();
    if (!has_rows(thread)) return;
    char* const rows = destination + offset(thread);
    MEGALOOM_UNROLL
    for (int i = 0; i < 2 * kSteps; ++i) {
      Words<4> piece;
      MEGALOOM_UNROLL
      for (int column = 0; column < 4; ++column) piece.word[column] = as_bits(at(i / 2, i % 2, column));
      *reinterpret_cast<Words<4>*>(rows + i % 2 * kWarpBytes / 2 + i / 2 * 64) = piece;
    }
  }

  static MEGALOOM_DEVICE bool has_rows(int thread) { return kWarps == kConsumerWarps || thread / 32 < kWarps; }
  static MEGALOOM_DEVICE int row(int thread, int half) { return thread / 32 * 16 + thread % 32 / 4 + 8 * half; }
  static MEGALOOM_DEVICE int offset(int thread) { return row(thread, 0) * 4 * Config::kKeyDim + thread % 4 * 16; }
  MEGALOOM_DEVICE float& at(int step, int half, int column) { return sums[step][column / 2][2 * half + column % 2]; }

  float sums[kSteps][2][4] = {};
};

}  // namespace megaloom::device
