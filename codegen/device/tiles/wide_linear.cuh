#pragma once

// A task multiplies some strips of a weight, over one split of its columns, by a block of many tokens. It makes passes
// of up to 8 or 16 strips. Each warp holds one or two as wgmma's A operand, from the same packed weights as Linear, and
// the feeders bring the inputs. A grouped product takes a block's members, and their group's rows of the weight.

#include "codegen/device/runtime/consumer.cuh"
#include "codegen/device/runtime/loader.cuh"
#include "codegen/device/tiles/parts/chunk.cuh"

namespace megaloom::device {

template <class Config>
class WideLinear {
 public:
  static MEGALOOM_DEVICE void load(Loader& loader) {
    const Share share(loader);
    const int group = Config::kGrouped ? loader.block().group : 0;
    if (share.tokens <= 0) return;
    MEGALOOM_NO_UNROLL
    for (int first = share.first_strip; first < share.end_strip; first += share.pass_strips) {
      const char* weight = loader.row(kWeight) + static_cast<u64>(group * Weight::kCount + first) * Weight::kBytes;
      const int strips = least(share.pass_strips, share.end_strip - first);
      MEGALOOM_NO_UNROLL
      for (int block = share.begin; block < share.end; block += greatest(kBlock, kPageColumns)) {
        MEGALOOM_NO_UNROLL
        for (int page = 0; page < kPassStrips / kPageStrips * kBlockPages; ++page) {
          const int strip = page / kBlockPages * kPageStrips;
          const int column = block + page % kBlockPages * kPageColumns;
          if (kBlockPages == 1 || column < share.end)
            load_page(loader, weight + strip * Weight::kBytes, least(strips - strip, kPageStrips), column, share.end);
        }
      }
    }
  }

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const Share share(consumer);
    if (share.tokens <= 0) return;
    // Columns of the product past the last token multiply whatever the stages hold, and are not stored.
    const int row = share.first_row + least(thread_index(), share.tokens - 1);
    FeedRows::get().members[thread_index()] = Config::kGrouped ? consumer.members()[row] : Member::of(row);
    consumer.begin_feed({.source = consumer.row(kInput) + 2 * share.begin,
                         .token_stride = consumer.stride(kInput),
                         .slot_stride = Config::kPerSlot ? 2U * Weight::kInputs : 0U,
                         .bytes = 2 * (share.end - share.begin),
                         .repeats = ceil_div(share.end_strip - share.first_strip, share.pass_strips),
                         .rows = share.tokens,
                         .stages = kStages,
                         .stage_bytes = kStageBytes});
    // Blocks of a group come in all sizes.
    if constexpr (Config::kGrouped && kTokens > 64) {
      if (share.tokens <= 64) return run_passes<64>(consumer, share);
    }
    if constexpr (Config::kGrouped && kTokens > 128) {
      if (share.tokens <= 128) return run_passes<128>(consumer, share);
    }
    run_passes<kTokens>(consumer, share);
  }

 private:
  enum Operands : unsigned char { kOutput, kInput, kWeight, kBias };
  using Weight = Strips<Config>;

  static constexpr int kTokens = Config::kTokens;
  static constexpr int kStages = Config::kStages;
  static constexpr int kStageBytes = kTokens * FeedRows::kChunkBytes;
  static constexpr int kWarpStrips = Config::kWarpStrips;
  static constexpr int kPassStrips = kWarpStrips * kConsumerWarps;
  static constexpr int kBlock = 2 * kChunkColumns;  // columns that a warp multiplies before it turns to its other strip
  /// A page has a part of each of some strips. It has all of a pass if it outlasts a block, and else only 8: memory is
  /// slower on shorter pieces.
  static constexpr int kPageColumns = Config::kPageColumns;
  static constexpr int kPageStrips = Config::kPageStrips;
  static constexpr int kPartBytes = format_of<Config>().strip_bytes(kPageColumns);
  static constexpr int kBlockPages = ceil_div(kBlock, kPageColumns);

  static_assert(2 * kChunkColumns == FeedRows::kChunkBytes && kStages <= kMaxStages);
  static_assert(kPageStrips * kPartBytes <= kPageBytes && (kPageColumns <= kBlock || kPageStrips == kPassStrips));
  static_assert(sizeof(FeedRows) + kStages * kStageBytes <= kScratchBytes);

  /// The grid is (strips, splits, blocks of tokens), or (blocks of members, strips).
  struct Share {
    explicit MEGALOOM_DEVICE Share(const TaskView& task)
        : first_strip(task.at(Config::kGrouped ? 1 : 0) * task.argument(0)),
          end_strip(least(first_strip + task.argument(0), Weight::kCount)),
          pass_strips(ceil_div(task.argument(0), ceil_div(task.argument(0), kPassStrips))),
          begin(Config::kGrouped ? 0 : task.at(1) * task.argument(1)),
          end(least(begin + task.argument(1), Weight::kInputs)),
          first_row(Config::kGrouped ? task.block().first_member : task.at(2) * kTokens),
          tokens(Config::kGrouped ? task.block().members : least(task.tokens() - first_row, kTokens)) {}

    int first_strip;
    int end_strip;
    int pass_strips;
    int begin;
    int end;
    int first_row;
    int tokens;
  };

  static MEGALOOM_DEVICE void load_page(Loader& loader, const char* weight, int strips, int column, int end) {
    const int offset = format_of<Config>().strip_bytes(column);
    const int bytes = least(kPartBytes, format_of<Config>().strip_bytes(end) - offset);
    loader.open_page(bytes * greatest(strips, 0));
    MEGALOOM_UNROLL
    for (int strip = 0; strip < kPageStrips; ++strip) {
      if (strip >= strips) break;
      loader.copy(strip * kPartBytes, weight + (strip * Weight::kBytes + offset), bytes);
    }
    loader.close_page();
  }

  template <int kColumns>
  static MEGALOOM_DEVICE void run_passes(Consumer& consumer, const Share& share) {
    // The second warpgroup has one strip for each warp, unless a pass has more than 12.
    const bool has_all = kWarpStrips == 1 || kConsumerWarps + from_first_lane(thread_index()) / 128 * 4 <
                                                 static_cast<u32>(share.pass_strips);
    MEGALOOM_NO_UNROLL
    for (int first = share.first_strip; first < share.end_strip; first += share.pass_strips) {
      float sums[kWarpStrips][kColumns / 2] = {};
      if (has_all) {
        multiply<kWarpStrips>(consumer, share, sums);
      } else {
        multiply<1>(consumer, share, sums);
      }
      // A warp with no strip multiplied whatever its part of the pages held.
      MEGALOOM_UNROLL
      for (int own = 0; own < kWarpStrips; ++own) {
        const int strip = first + own * kConsumerWarps + thread_index() / 32;
        if (strip < least(first + share.pass_strips, share.end_strip)) store(consumer, share, strip, sums[own]);
      }
    }
  }

  /// Each chunk is fetched while the tensor cores work on the one before. No product is in flight from one turn to the
  /// next, or ptxas would keep its registers through the whole kernel.
  template <int kOwn, int kSums>
  static MEGALOOM_DEVICE void multiply(Consumer& consumer, const Share& share, float (&sums)[kWarpStrips][kSums]) {
    const int lane = thread_index() % 32;
    const int own_offset = thread_index() / 32 * kPartBytes;
    const char* weights = nullptr;
    int stages[2] = {};
    Fragments fragments[2];
    // A block's second chunk may lie past the end. It then adds zeros times the first.
    const auto is_present = [&](int column) { return Weight::kInputs % kBlock == 0 || column < share.end; };
    constexpr bool kSharesPages = kPageStrips == kPassStrips;
    const auto fetch = [&](int block, int own, int half) {
      const int column = block + half * kChunkColumns;
      const bool exists = half == 0 || is_present(column);
      const u32 index = kPageColumns <= kBlock
                            ? half % (kPageColumns / kChunkColumns)
                            : static_cast<u32>(block - share.begin) % kPageColumns / kBlock * 2 + half;
      if (own == 0) stages[half] = exists ? consumer.take_stage(kStages) : stages[0];
      if (exists && index == 0 && (own == 0 || !kSharesPages)) weights = consumer.take_page() + own_offset;
      const Chunk<Config> chunk(
          weights + (kSharesPages ? own * kConsumerWarps * kPartBytes : 0), index, lane,
          Weight::kInputs % kBlock == 0 ? kChunkFragments : ceil_div(share.end - column, kFragment));
      const bool ends_page =
          kBlockPages > 1 ? exists
                          : half == 1 && ((index + 1) * kChunkColumns == kPageColumns || block + kBlock >= share.end);
      if (ends_page && (own == kOwn - 1 || !kSharesPages)) consumer.release_page(lane);
      chunk.widen_whole(fragments[half]);
    };

    fetch(share.begin, 0, 0);
    MEGALOOM_NO_UNROLL
    for (int block = share.begin; block < share.end; block += kBlock) {
      MEGALOOM_UNROLL
      for (int own = 0; own < kOwn; ++own) {
        const bool is_last = own == kOwn - 1;
        start(sums[own], fragments[0], stages[0]);
        fetch(block, own, 1);
        start(sums[own], fragments[1], stages[1]);
        wgmma_await<1>();
        if (is_last && is_present(block + kChunkColumns)) Consumer::release_stage(stages[0], lane);
        for (int page = 0;
             kOwn < kWarpStrips && !kSharesPages && page < kBlockPages && is_present(block + page * kChunkColumns);
             ++page) {
          consumer.take_page();
          consumer.release_page(lane);
        }
        if (!is_last) fetch(block, own + 1, 0);
        if (is_last && block + kBlock < share.end) fetch(block + kBlock, 0, 0);
        wgmma_await<0>();
        if (is_last) Consumer::release_stage(stages[1], lane);
      }
    }
    MEGALOOM_UNROLL
    for (auto& of_strip : sums) wgmma_settle(of_strip);
  }

  template <int kSums>
  static MEGALOOM_DEVICE void start(float (&sums)[kSums], const Fragments& fragments, int stage) {
    wgmma_begin();
    MEGALOOM_UNROLL
    for (int i = 0; i < kChunkFragments; ++i) wgmma(sums, fragments[i], FeedRows::stages() + stage * kStageBytes, i);
    wgmma_commit();
  }

  /// A thread holds outputs lane / 4 and 8 more, for two of every 8 tokens. Each split has its own row of partial sums.
  template <int kSums>
  static MEGALOOM_DEVICE void store(Consumer& consumer, const Share& share, int strip, float (&sums)[kSums]) {
    const int lane = thread_index() % 32;
    MEGALOOM_UNROLL
    for (float& sum : sums) sum *= Chunk<Config>::kLateGain;
    if (Config::kBias && share.begin == 0) {
      const auto* bias = reinterpret_cast<const unsigned short*>(consumer.row(kBias)) + strip * kFragment + lane / 4;
      const float biases[2] = {low_bf16(bias[0]), low_bf16(bias[8])};
      MEGALOOM_UNROLL
      for (int i = 0; i < kSums; ++i) sums[i] += biases[i % 4 / 2];
    }
    const int first_output = strip * Weight::kStripOutputs;
    if constexpr (Config::kActivates && !Config::kGated) {
      MEGALOOM_UNROLL
      for (int i = 0; i < kSums; ++i) sums[i] = Weight::activate(sums[i], first_output + lane / 4 + i % 4 / 2 * 8);
    }
    const u32 stride = consumer.stride(kOutput);
    const int split = Config::kGrouped ? 0 : consumer.at(1);
    char* const output = consumer.row(kOutput) + (split * Weight::kOutputs + first_output) * kOutputBytes;
    const auto put = [&](int token, int local, Words<Config::kFloatOutput ? 1 : 2> value) {
      const bool is_output = Weight::kOutputs % Weight::kStripOutputs == 0 || first_output + local < Weight::kOutputs;
      const u32 row = Config::kGrouped ? FeedRows::get().members[token].offset(stride, 2 * Weight::kOutputs)
                                       : (share.first_row + token) * stride;
      char* place = output + row + local * kOutputBytes;
      if (token < share.tokens && is_output) *reinterpret_cast<decltype(value)*>(place) = value;
    };

    if constexpr (Config::kFloatOutput) {
      MEGALOOM_UNROLL
      for (int i = 0; i < kSums; ++i)
        put(i / 4 * 8 + lane % 4 * 2 + i % 2, lane / 4 + i % 4 / 2 * 8, {as_bits(sums[i])});
    } else if constexpr (Config::kGated) {
      const int own = first_output + lane / 4;
      const auto gated = [&](int i) {
        return pack_bf16(Weight::activate(sums[i], own) * sums[i + 2],
                         Weight::activate(sums[i + 1], own) * sums[i + 3]);
      };
      MEGALOOM_UNROLL
      for (int i = 0; i < kSums; i += 8) {
        put(2 * i + lane / 4 % 2 * 8 + lane % 4 * 2 + lane / 8 % 2, lane / 16 * 4,
            transpose(gated(i), gated(i + 4), lane));
      }
    } else {
      MEGALOOM_UNROLL
      for (int i = 0; i < kSums; i += 4) {
        put(2 * i + lane % 4 * 2 + lane / 8 % 2, lane / 4 % 2 * 8 + lane / 16 * 4,
            transpose(pack_bf16(sums[i], sums[i + 1]), pack_bf16(sums[i + 2], sums[i + 3]), lane));
      }
    }
  }

  static constexpr int kOutputBytes = Config::kFloatOutput ? 4 : 2;

  /// Four lanes with neighbouring outputs trade their four values, so that each has four outputs of one. Bit 2 of the
  /// lane picks the word, and bit 3 its half.
  static MEGALOOM_DEVICE Words<2> transpose(u32 first, u32 second, int lane) {
    const bool odd = lane / 4 % 2 == 1;
    const u32 traded = shuffle_xor(odd ? first : second, 4);
    const u32 lows = pair_halves(odd ? traded : first, odd ? second : traded, false);
    const u32 highs = pair_halves(odd ? traded : first, odd ? second : traded, true);
    const bool upper = lane / 8 % 2 == 1;
    const u32 other = shuffle_xor(upper ? lows : highs, 8);
    return {upper ? other : lows, upper ? highs : other};
  }
};

}  // namespace megaloom::device
