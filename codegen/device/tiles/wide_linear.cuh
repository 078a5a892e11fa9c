#pragma once

// A task multiplies some strips of a weight, over one split of its columns, by a block of many tokens. It makes passes
// of up to 8 or 16 strips, which are wgmma's A operand, from the same packed weights as Linear. The feeders bring the
// inputs. A grouped product takes a block's members, and their group's rows of the weight.
// A listed one takes the rows of a list, block after block.

#include "codegen/device/runtime/consumer.cuh"
#include "codegen/device/runtime/loader.cuh"
#include "codegen/device/tiles/parts/chunk.cuh"
#include "codegen/device/tiles/parts/wide_epilogue.cuh"

namespace megaloom::device {

template <class Config>
class WideLinear {
 public:
  static MEGALOOM_DEVICE void load(Loader& loader) {
    if constexpr (Config::kListed) loader.await_inputs();
    if constexpr (!kGathers) prefetch_map(loader.row(kInput));
    MEGALOOM_NO_UNROLL
    for (int round = 0; Config::kListed || round == 0; ++round) {
      const Share share(loader, round);
      if (share.tokens <= 0) return;
      load(loader, share);
    }
  }

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    MEGALOOM_NO_UNROLL
    for (int round = 0; Config::kListed || round == 0; ++round) {
      const Share share(consumer, round);
      if (share.tokens <= 0) return;
      if (round > 0) sync_consumers();
      compute(consumer, share);
    }
  }

  static MEGALOOM_DEVICE void feed(Feeder& feeder, int /*argument*/)
    requires(kHasBulkCopy && !Config::kGrouped && !Config::kListed)
  {
    const Share share(feeder, 0);
    feeder.copy_boxes<kStages, kTokens, Config::kBoxRows>(kInput, share.first_row, share.tokens, share.begin, share.end,
                                                          share.passes());
  }

 private:
  enum Operands : unsigned char { kOutput, kInput, kWeight, kBias, kResidual, kRows };
  using Weight = Strips<Config>;

  static constexpr int kTokens = Config::kTokens;
  static constexpr int kStages = Config::kStages;
  static constexpr int kStageBytes = kTokens * FeedRows::kChunkBytes;
  static constexpr int kWarpStrips = Config::kWarpStrips;
  static constexpr int kPassStrips = kWarpStrips * kConsumerWarps;
  /// The feeders copy row by row, and not through the copy engine.
  static constexpr bool kGathers = !kHasBulkCopy || Config::kGrouped || Config::kListed;
  /// wgmma reads the weights from the ring itself, and each warpgroup takes one band of all strips. Otherwise they pass
  /// through registers, and each warp takes its own strips.
  static constexpr bool kIsDirect = kHasWgmma && format_of<Config>().is_plain() && kWarpStrips == 1;
  using Epilogue = WideEpilogue<Config, kIsDirect, kOutput, kBias, kResidual>;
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

  static MEGALOOM_DEVICE int rows_of(const TaskView& task) {
    return Config::kListed ? least(task.index(kRows, 0), task.tokens()) : task.tokens();
  }

  /// The grid is (strips, splits, blocks of tokens), or (blocks of members, strips).
  struct Share {
    MEGALOOM_DEVICE Share(const TaskView& task, int round)
        : first_strip(task.at(Config::kGrouped ? 1 : 0) * task.argument(0)),
          end_strip(least(first_strip + task.argument(0), Weight::kCount)),
          pass_strips(ceil_div(task.argument(0), ceil_div(task.argument(0), kPassStrips))),
          begin(Config::kGrouped ? 0 : task.at(1) * task.argument(1)),
          end(least(begin + task.argument(1), Weight::kInputs)),
          first_row(Config::kGrouped ? task.block().first_member : (task.at(2) + round) * kTokens),
          tokens(Config::kGrouped ? task.block().members : least(rows_of(task) - first_row, kTokens)) {}

    [[nodiscard]] MEGALOOM_DEVICE int passes() const { return ceil_div(end_strip - first_strip, pass_strips); }

    int first_strip;
    int end_strip;
    int pass_strips;
    int begin;
    int end;
    int first_row;
    int tokens;
  };

  static MEGALOOM_DEVICE void load(Loader& loader, const Share& share) {
    const int group = Config::kGrouped ? loader.block().group : 0;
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

  static MEGALOOM_DEVICE void compute(Consumer& consumer, const Share& share) {
    // Columns of the product past the last token multiply whatever the stages hold, and are not stored.
    const int row = share.first_row + least(thread_index(), share.tokens - 1);
    const int token = Config::kListed ? reinterpret_cast<const int*>(consumer.row(kRows))[1 + row] : row;
    FeedRows::get().members[thread_index()] = Config::kGrouped ? consumer.members()[row] : Member::of(token);
    if constexpr (!kGathers) consumer.begin_own_feed(0);
    if constexpr (kGathers)
      consumer.begin_feed({.source = consumer.row(kInput) + 2 * share.begin,
                           .token_stride = consumer.stride(kInput),
                           .slot_stride = Config::kPerSlot ? 2U * Weight::kInputs : 0U,
                           .bytes = 2 * (share.end - share.begin),
                           .repeats = share.passes(),
                           .rows = share.tokens,
                           .stages = kStages,
                           .stage_bytes = kStageBytes});
    // Blocks of a group or a list come in all sizes, and without wgmma, so do small batches.
    if constexpr (!kHasWgmma && (Config::kListed || kTokens == 64)) {
      if (share.tokens <= 32) return run_passes<32>(consumer, share);
    }
    if constexpr ((Config::kGrouped || Config::kListed) && kTokens > 64) {
      if (share.tokens <= 64) return run_passes<64>(consumer, share);
    }
    if constexpr (Config::kGrouped && kTokens > 128) {
      if (share.tokens <= 128) return run_passes<128>(consumer, share);
    }
    run_passes<kTokens>(consumer, share);
  }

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
      int stages[2] = {};
      if constexpr (kIsDirect) {
        multiply_directly(consumer, share, sums[0], stages);
      } else if (has_all) {
        multiply<kWarpStrips>(consumer, share, sums, stages);
      } else {
        multiply<1>(consumer, share, sums, stages);
      }
      const Epilogue epilogue = {consumer, Config::kGrouped ? 0 : consumer.at(1), share.tokens,
                                 least(first + share.pass_strips, share.end_strip)};
      MEGALOOM_UNROLL
      for (int own = 0; own < kWarpStrips; ++own) epilogue.store(first + own * kConsumerWarps, sums[own], stages);
      MEGALOOM_UNROLL
      for (const int stage : stages) Consumer::release_stage(stage, thread_index() % 32);
    }
  }

  /// A chunk's stage and page are released once the next chunk is under way, so the tensor cores never drain. That
  /// takes a second page, and pays only where they are the limit. The last two stages are left to the epilogue.
  template <int kSums>
  static MEGALOOM_DEVICE void multiply_directly(Consumer& consumer, const Share& share, float (&sums)[kSums],
                                                int (&stages)[2]) {
    const int lane = thread_index() % 32;
    const u32 band = from_first_lane(thread_index() / 128 * 128);
    const bool drains = kSums == 32 || consumer.launch().ring_pages < 3;
    const char* weights = nullptr;
    int kept = -1;
    MEGALOOM_NO_UNROLL
    for (int block = share.begin; block < share.end; block += kBlock) {
      MEGALOOM_UNROLL
      for (int half = 0; half < 2; ++half) {
        const int present = Weight::kInputs % kBlock == 0
                                ? kChunkFragments
                                : ceil_div(share.end - block, kFragment) - half * kChunkFragments;
        stages[half] = consumer.take_stage(kStages, !kGathers);
        if (half % (2 / kBlockPages) == 0 && present > 0) weights = consumer.take_page() + band;
        wgmma_begin();
        MEGALOOM_UNROLL
        for (int i = 0; i < kChunkFragments; ++i) {
          if (i < present)
            wgmma<kPartBytes>(sums, weights + half % (2 / kBlockPages) * kPartBytes / 2,
                              FeedRows::stages() + stages[half] * kStageBytes, i);
        }
        wgmma_commit();
        wgmma_await<1>();
        if (half == 0 ? block > share.begin : block + kBlock < share.end)
          Consumer::release_stage(stages[1 - half], lane);
        if (kept >= 0) Consumer::release_page(kept, lane);
        kept = (kBlockPages == 1 ? half == 1 : present > 0) ? consumer.keep_page() : -1;
        if (!drains || kept < 0) continue;
        wgmma_await<0>();
        Consumer::release_page(kept, lane);
        kept = -1;
      }
    }
    wgmma_await<0>();
    if (kept >= 0) Consumer::release_page(kept, lane);
    wgmma_settle(sums);
  }

  /// Given the registers, each chunk is fetched while the tensor cores work on the one before. No product is in flight
  /// from one turn to the next, or ptxas would keep its registers through the whole kernel. The last two stages are
  /// left to the epilogue.
  template <int kOwn, int kSums>
  static MEGALOOM_DEVICE void multiply(Consumer& consumer, const Share& share, float (&sums)[kWarpStrips][kSums],
                                       int (&stages)[2]) {
    const int lane = thread_index() % 32;
    const int own_offset = thread_index() / 32 * kPartBytes;
    const char* weights = nullptr;
    Fragments fragments[2];
    // A block's second chunk may lie past the end. It is then all zeros.
    const auto is_present = [&](int column) { return Weight::kInputs % kBlock == 0 || column < share.end; };
    constexpr bool kFetchesAhead = kHasWgmma || kTradesRegisters;
    constexpr bool kSharesPages = kPageStrips == kPassStrips;
    const auto fetch = [&](int block, int own, int half) {
      const int column = block + half * kChunkColumns;
      const bool exists = half == 0 || is_present(column);
      const u32 index = kPageColumns <= kBlock
                            ? half % (kPageColumns / kChunkColumns)
                            : static_cast<u32>(block - share.begin) % kPageColumns / kBlock * 2 + half;
      if (own == 0) stages[half] = consumer.take_stage(kStages, !kGathers);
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

    if constexpr (kFetchesAhead) fetch(share.begin, 0, 0);
    MEGALOOM_NO_UNROLL
    for (int block = share.begin; block < share.end; block += kBlock) {
      MEGALOOM_UNROLL
      for (int own = 0; own < kOwn; ++own) {
        const bool is_last = own == kOwn - 1;
        const bool moves_on = is_last && block + kBlock < share.end;
        if constexpr (!kFetchesAhead) fetch(block, own, 0);
        start(sums[own], fragments[0], stages[0]);
        fetch(block, own, 1);
        start(sums[own], fragments[1], stages[1]);
        wgmma_await<1>();
        if (moves_on) Consumer::release_stage(stages[0], lane);
        for (int page = 0;
             kOwn < kWarpStrips && !kSharesPages && page < kBlockPages && is_present(block + page * kChunkColumns);
             ++page) {
          consumer.take_page();
          consumer.release_page(lane);
        }
        if (kFetchesAhead && !is_last) fetch(block, own + 1, 0);
        if (kFetchesAhead && moves_on) fetch(block + kBlock, 0, 0);
        wgmma_await<0>();
        if (moves_on) Consumer::release_stage(stages[1], lane);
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
};

}  // namespace megaloom::device
