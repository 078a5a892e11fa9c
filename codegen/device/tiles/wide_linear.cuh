#pragma once

// A task multiplies up to 8 strips of a weight, over one split of its columns, by a block of many tokens. Each warp
// holds a strip as wgmma's A operand, from the same packed weights as Linear. The consumers copy the inputs into a
// pipeline of their own, so the loader still waits on no event.

#include "codegen/device/consumer.cuh"
#include "codegen/device/fragments.cuh"
#include "codegen/device/loader.cuh"

namespace megaloom::device {

template <class Config>
class WideLinear {
 public:
  static MEGALOOM_DEVICE void load(Loader& loader) {
    const Share share(loader);
    if (share.tokens <= 0) return;
    const char* weight = loader.row(kWeight) + static_cast<u64>(share.first_strip) * kStripBytes;
    MEGALOOM_NO_UNROLL
    for (int column = share.begin; column < share.end; column += kPageColumns) {
      const int bytes = least(kPageColumns, kFragments * kFragment - column) / kFragment * kFragmentBytes;
      loader.open_page(bytes * share.strips);
      MEGALOOM_NO_UNROLL
      for (int strip = 0; strip < share.strips; ++strip) {
        loader.copy(strip * kWarpBytes, weight + (strip * kStripBytes + column / kFragment * kFragmentBytes), bytes);
      }
      loader.close_page();
    }
  }

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const Share share(consumer);
    if (share.tokens <= 0) return;
    Sums sums = {};
    multiply(consumer, share, sums);
    MEGALOOM_UNROLL
    for (int pass = 0; pass < kTokens / kPassTokens; ++pass) {
      sync_consumers();
      transpose(consumer, share, sums, pass);
      sync_consumers();
      store(consumer, share, pass);
    }
  }

 private:
  enum Operands : unsigned char { kOutput, kInput, kWeight, kBias };

  static constexpr int kTokens = Config::kTokens;
  static constexpr int kStages = Config::kStages;
  static constexpr int kInputs = round_up(Config::kInputs, 8);
  static constexpr int kOutputs = round_up(Config::kOutputs, 8);
  static constexpr int kStripOutputs = Config::kGated ? kFragment / 2 : kFragment;
  static constexpr int kStrips = ceil_div(kOutputs, kStripOutputs);
  static constexpr int kFragments = ceil_div(kInputs, kFragment);
  static constexpr int kStripBytes = kFragments * kFragmentBytes;
  static constexpr int kWarpBytes = kPageBytes / kConsumerWarps;
  static constexpr int kPageColumns = kWarpBytes / kFragmentBytes * kFragment;
  static constexpr int kChunk = 64;  // columns of one stage: a row of wgmma's 128-byte swizzle
  static constexpr int kChunkFragments = kChunk / kFragment;
  static constexpr int kBlocks = kTokens / kWgmmaColumns;
  static constexpr int kPassTokens = least(kTokens, 128);

  static_assert(kTokens % kWgmmaColumns == 0 && kStages >= 3);
  static_assert(kPageColumns == kChunk || kPageColumns == 2 * kChunk);

  using Sums = float[kBlocks][kWgmmaColumns / 2];

  union Scratch {
    char stages[kStages][kTokens][2 * kChunk];
    /// The padding spreads a warp's four tokens over the banks.
    float results[kPassTokens][kConsumerWarps * kStripOutputs + 4];
  };

  /// The grid is (strips, splits, blocks of tokens).
  struct Share {
    explicit MEGALOOM_DEVICE Share(const TaskView& task)
        : first_strip(task.at(0) * task.argument(0)),
          strips(least(task.argument(0), kStrips - first_strip)),
          begin(task.at(1) * task.argument(1)),
          end(least(begin + task.argument(1), kInputs)),
          first_token(task.at(2) * kTokens),
          tokens(task.tokens() - first_token) {}

    int first_strip;
    int strips;
    int begin;
    int end;
    int first_token;
    int tokens;  ///< may be more than the block holds
  };

  /// One thread's part in copying the inputs: the same 16 bytes of a chunk, for every 32nd token.
  class Feed {
   public:
    MEGALOOM_DEVICE Feed(Consumer& consumer, const Share& share)
        : rows_(consumer.row(kInput, share.first_token)),
          stride_(static_cast<u32>(consumer.row(kInput, 1) - consumer.row(kInput))),
          thread_(thread_index()) {}

    /// Starts the copy of one chunk. What lies past the edges becomes zeros.
    MEGALOOM_DEVICE void request(const Share& share, int chunk_column, int stage) const {
      if (chunk_column < share.end) {
        const int token = thread_ / 8;
        const int column = chunk_column + thread_ % 8 * 8;
        char* destination = scratch<Scratch>().stages[stage][token] + 16 * (thread_ % 8 ^ token % 8);
        MEGALOOM_UNROLL
        for (int later = 0; later < kTokens; later += kConsumers / 8) {
          const bool present = token + later < share.tokens && (kInputs % kChunk == 0 || column < kInputs);
          copy_async(destination + later * 2 * kChunk, rows_ + (present ? (token + later) * stride_ + 2 * column : 0),
                     present);
        }
      }
      commit_copies();
    }

   private:
    const char* rows_;
    u32 stride_;
    int thread_;
  };

  static MEGALOOM_DEVICE void multiply(Consumer& consumer, const Share& share, Sums& sums) {
    const Feed feed(consumer, share);
    MEGALOOM_NO_UNROLL
    for (int stage = 0; stage < kStages - 2; ++stage) feed.request(share, share.begin + stage * kChunk, stage);
    const int lane = thread_index() % 32;
    // A warp with no strip multiplies whatever the page holds, and nothing reads its sums.
    const int own_offset = thread_index() / 32 * kWarpBytes + 16 * lane;
    const char* weights = nullptr;
    int stage = 0;
    MEGALOOM_NO_UNROLL
    for (int column = share.begin; column < share.end; column += kChunk) {
      if (column % kPageColumns == 0) weights = consumer.take_page() + own_offset;
      // Half of a chunk's products run while the other half's fragments are read.
      MEGALOOM_UNROLL
      for (int first = 0; first < kChunkFragments; first += 2) {
        Words<4> fragments[2];
        MEGALOOM_UNROLL
        for (int i = 0; i < 2; ++i, weights += kFragmentBytes) {
          const bool present = kInputs % kChunk == 0 || column + (first + i) * kFragment < share.end;
          fragments[i] = present ? *reinterpret_cast<const Words<4>*>(weights) : Words<4>{};
        }
        if (first == 0) {
          await_copies<kStages - 3>();
          fence_tensor_core();
          sync_consumers();  // this stage has landed, and every warp is done with the one before the last
        }
        wgmma_begin();
        MEGALOOM_UNROLL
        for (int i = 0; i < 2 * kBlocks; ++i) {
          wgmma(sums[i % kBlocks], fragments[i / kBlocks],
                scratch<Scratch>().stages[stage][i % kBlocks * kWgmmaColumns], first + i / kBlocks);
        }
        wgmma_commit();
        if (first == 0) {
          feed.request(share, column + (kStages - 2) * kChunk, stage < 2 ? stage + kStages - 2 : stage - 2);
        } else if ((column + kChunk) % kPageColumns == 0 || column + kChunk >= share.end) {
          consumer.release_page(lane);
        }
        wgmma_await<1>();
      }
      stage = stage + 1 == kStages ? 0 : stage + 1;
    }
    wgmma_await<0>();
    MEGALOOM_UNROLL
    for (auto& block : sums) wgmma_settle(block);
  }

  /// A thread holds two rows of many tokens, and memory wants many rows of one.
  static MEGALOOM_DEVICE void transpose(Consumer& consumer, const Share& share, const Sums& sums, int pass) {
    const int warp = thread_index() / 32;
    const int lane = thread_index() % 32;
    if (warp >= share.strips) return;
    float biases[2] = {};
    if (Config::kBias && share.begin == 0) {
      const auto* bias =
          reinterpret_cast<const unsigned short*>(consumer.row(kBias)) + (share.first_strip + warp) * kFragment;
      biases[0] = low_bf16(bias[lane / 4]);
      biases[1] = low_bf16(bias[lane / 4 + 8]);
    }
    MEGALOOM_UNROLL
    for (int i = 0; i < kPassTokens / 4; ++i) {
      const int token = pass * kPassTokens + i / 2 * 8;
      const float* own = sums[token / kWgmmaColumns] + token % kWgmmaColumns / 2 + i % 2;
      float* result = scratch<Scratch>().results[i / 2 * 8 + lane % 4 * 2 + i % 2] + warp * kStripOutputs + lane / 4;
      if constexpr (Config::kGated) {
        result[0] = silu(own[0] + biases[0]) * (own[2] + biases[1]);
      } else {
        result[0] = own[0] + biases[0];
        result[8] = own[2] + biases[1];
      }
    }
  }

  /// Each split has a row of its own in a token's partial sums.
  static MEGALOOM_DEVICE void store(Consumer& consumer, const Share& share, int pass) {
    constexpr int kValues = Config::kFloatOutput ? 4 : 8;
    constexpr int kVectors = kConsumerWarps * kStripOutputs / kValues;
    const int local = thread_index() % kVectors * kValues;
    const int column = share.first_strip * kStripOutputs + local;
    if (local >= share.strips * kStripOutputs || column >= kOutputs) return;
    const int tokens = least(share.tokens - pass * kPassTokens, kPassTokens);
    char* first = consumer.row(kOutput, share.first_token + pass * kPassTokens) +
                  (consumer.at(1) * kOutputs + column) * (16 / kValues);
    const auto stride = static_cast<u32>(consumer.row(kOutput, 1) - consumer.row(kOutput));
    for (int token = thread_index() / kVectors; token < tokens; token += kConsumers / kVectors) {
      const auto* values = reinterpret_cast<const Words<4>*>(scratch<Scratch>().results[token] + local);
      Words<4> vector = values[0];
      if constexpr (!Config::kFloatOutput) {
        const Words<4> both[2] = {values[0], values[1]};
        MEGALOOM_UNROLL
        for (int i = 0; i < 4; ++i) {
          vector.word[i] = pack_bf16(as_float(both[i / 2].word[i % 2 * 2]), as_float(both[i / 2].word[i % 2 * 2 + 1]));
        }
      }
      *reinterpret_cast<Words<4>*>(first + static_cast<u64>(token) * stride) = vector;
    }
  }
};

}  // namespace megaloom::device
