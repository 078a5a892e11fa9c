#pragma once

// A task multiplies some strips of a weight by all tokens, or by a block of them. Weights are the tensor core's A
// operand and tokens its 8 columns. The warps divide each page's columns, so a warp reads only the inputs that it
// multiplies and starts as soon as they arrive. They meet once, to add up a group of strips. A grouped product takes
// one block's members in place of all tokens, and their group's rows of the weight. A task's *part* is its split of the
// columns or, where a single token has picked some groups, its slot. The last split can add the others' results, which
// saves a merge.

#include "codegen/device/runtime/loader.cuh"
#include "codegen/device/tiles/parts/chunk.cuh"
#include "codegen/device/tiles/parts/panel.cuh"

namespace megaloom::device {

template <class Config>
class Linear {
 public:
  static MEGALOOM_DEVICE void load(Loader& loader) {
    if (is_surplus(loader)) return;
    const char* weight = loader.row(kWeight);
    if constexpr (Config::kGrouped) {
      if (loader.block().is_void()) return;
      weight += static_cast<u64>(loader.block().group) * Weight::kCount * Weight::kBytes;
    }
    if constexpr (Config::kSplits > 1) weight += part_of(loader) * Weight::kBytes;
    const int first = loader.at(kStripAxis) * loader.argument();
    const int end = least(first + loader.argument(), Weight::kCount);
    if constexpr (Config::kNorm) prefetch_l2(loader.row(kGain), 2 * Weight::kInputs);
    if constexpr (Config::kShifts) prefetch_l2(loader.row(kShift), 2 * Weight::kInputs);
    const u32 pick = kIsPicked ? await_pick(loader) : 0;
    weight += static_cast<u64>(pick) * Weight::kCount * Weight::kBytes;
    if constexpr (Config::kBias)
      prefetch_l2(biases_of(loader, pick) + 2 * kFragment * first, 2 * kFragment * (end - first));
    for (int group = first; group < end; group += kGroup) {
      for (int panel = 0; panel < kPages; panel += kPanelPages) {
        for (int strip = group; strip < least(group + kGroup, end); ++strip) {
          MEGALOOM_NO_UNROLL
          for (int page = panel; page < least(panel + kPanelPages, kPages); ++page) {
            const int bytes = least(kOwnPageBytes, Weight::kBytes - page * kOwnPageBytes);
            const char* source =
                weight + (static_cast<u64>(strip) * Config::kSplits * Weight::kBytes + page * kOwnPageBytes);
            loader.open_page(bytes,
                             (Config::kGrouped || kIsPicked) && Config::kGated);  // nothing is prefetched of an expert
            loader.copy(0, source, bytes);
            loader.close_page();
          }
        }
      }
    }
  }

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    if (is_surplus(consumer)) return;
    const int first = consumer.at(kStripAxis) * consumer.argument();
    const int end = least(first + consumer.argument(), Weight::kCount);
    const char* const biases = own_biases(consumer);
    Inputs inputs(consumer, Config::kSplits > 1 || Config::kPerSlot ? 2 * Weight::kInputs * part_of(consumer) : 0);
    inputs.request(consumer, 0);
    if constexpr (Config::kHeldStrips > 0) return multiply_held(consumer, inputs, first, end - first);
    inputs.collect(consumer, 0, scratch<Scratch>().inputs, false);
    MEGALOOM_NO_UNROLL
    for (int group = first; group < end; group += kGroup) {
      const int strips = least(kGroup, end - group);
      Epilogue epilogues[kGroup / kAbreast];
      MEGALOOM_UNROLL
      for (int strip = 0; strip < kGroup; strip += kAbreast)
        epilogues[strip / kAbreast] = Epilogue(consumer, group, strip, strips, biases);
      MEGALOOM_NO_UNROLL
      for (int panel = 0; panel < kPages; panel += kPanelPages) {
        // The next panel's inputs travel while this one is multiplied.
        const int next = panel + kPanelPages < kPages ? panel + kPanelPages : 0;
        const bool has_next = kPages > kPanelPages && (next > 0 || group + kGroup < end);
        if (has_next) inputs.request(consumer, next);
        MEGALOOM_NO_UNROLL
        for (int strip = 0; strip < strips; ++strip) multiply(consumer, inputs, panel, strip);
        if (has_next) inputs.collect(consumer, next, scratch<Scratch>().inputs, true);
      }
      sync_consumers();
      MEGALOOM_UNROLL
      for (Epilogue& epilogue : epilogues) epilogue.finish(consumer);
      if (group + kGroup < end) sync_consumers();
    }
    give_normalized(consumer);
  }

 private:
  enum Operands : unsigned char {
    kOutput,
    kInput,
    kWeight,
    kGain,
    kBias,
    kResidual,
    kPicks,
    kUpcoming,
    kAddends = kPicks,
    kShift = kPicks,
    kNormalized = kUpcoming
  };

  using Weight = Strips<Config>;
  using Weights = Chunk<Config>;
  using Inputs = Panel<Config, kInput, kGain, kShift>;

  static constexpr int kTokens = Config::kTokens;
  static constexpr int kOctets = Inputs::kOctets;
  static constexpr bool kIsPicked = Config::kPicksFrom > 0;
  static constexpr int kEarlierSplits = Config::kAddsSplits ? Config::kSplits - 1 : 0;
  static constexpr int kStripAxis = Config::kGrouped || kIsPicked ? 1 : 0;
  static constexpr int kGroup = Config::kGroup;
  /// Strips of a group whose every pair of outputs has a thread of its own.
  static constexpr int kAbreast = least(kGroup, 2 * kConsumers / (kTokens * Weight::kStripOutputs));
  static constexpr int kPages = ceil_div(Weight::kFragments, Inputs::kPageFragments);  // of one strip
  static constexpr int kPanelPages = Inputs::kPages;
  static constexpr int kOwnPageBytes = format_of<Config>().strip_bytes(Config::kPageColumns);
  static constexpr int kWarpChunks = Inputs::kWarpFragments / kChunkFragments;  // of one page
  static constexpr int kPanelChunks = kPanelPages * kWarpChunks;

  static_assert(Inputs::kWarpFragments % kChunkFragments == 0 && kOwnPageBytes <= kPageBytes);
  static_assert(!Weights::kHasFactors || kWarpChunks % 2 == 0, "a warp must have all columns of a factor");
  static_assert(kGroup % kAbreast == 0 && Config::kHeldStrips <= kAbreast);

  struct Scratch {
    Inputs::Scratch inputs;
    float sums[kGroup][kConsumerWarps][kTokens * kFragment];
  };

  /// The swizzle spreads a warp's stores over all banks.
  static MEGALOOM_DEVICE float& sum_at(int strip, int warp, u32 token, u32 row) {
    return scratch<Scratch>().sums[strip][warp][(token * kFragment + row) ^ (kTokens > 2 ? token % 8 / 2 * 8 : 0)];
  }

  static MEGALOOM_DEVICE bool is_surplus(const TaskView& task) {
    return Config::kBlockAxis > 0 && first_token<Config>(task) >= task.tokens();
  }

  static MEGALOOM_DEVICE int part_of(const TaskView& task) {
    if constexpr (Config::kAddsSplits) return kEarlierSplits;
    return kIsPicked || Config::kSplits > 1 ? task.at(1 - kStripAxis) : 0;
  }

  static MEGALOOM_DEVICE const char* biases_of(const TaskView& task, u32 pick) {
    return task.row(kBias) + (Config::kGrouped ? task.block().group : pick) * (2 * kFragment * Weight::kCount);
  }

  /// A pick is there before the weights that it picks, so this wait costs nothing.
  static MEGALOOM_DEVICE const char* own_biases(Consumer& consumer) {
    if constexpr (!Config::kBias || !kIsPicked) return biases_of(consumer, 0);
    const u32 pick = consumer.receive<1>(kPicks, consumer.row(kPicks) + 4 * part_of(consumer)).word[0];
    return biases_of(consumer, pick < Config::kPicksFrom ? pick : 0);
  }

  /// Memory would idle through this wait, so each poll takes a piece of a later matmul's weight into L2.
  static MEGALOOM_DEVICE u32 await_pick(Loader& loader) {
    constexpr int kPieceBytes = 8192;
    int left = loader.argument(1);
    const char* share = loader.row(kUpcoming) + (loader.at(1) * Config::kSlots + loader.at(0)) * left;
    const u32 pick = loader.receive(kPicks, part_of(loader), [&] {
      const int bytes = least(left, kPieceBytes);
      left -= bytes;
      if (bytes > 0) prefetch_l2(share + left, bytes);
    });
    return pick < Config::kPicksFrom ? pick : 0;
  }

  /// Reads this warp's chunks in the order of their columns, and takes and releases pages on the way.
  class Reader {
   public:
    MEGALOOM_DEVICE Reader(Consumer& consumer, int panel, int thread)
        : consumer_(consumer), panel_(panel), warp_(thread / 32), lane_(thread % 32) {}

    MEGALOOM_DEVICE Weights read(int page_of_panel, int chunk) {
      const int index = panel_ + page_of_panel;
      const bool exists = kPages % kPanelPages == 0 || index < kPages;
      const int own = warp_ * kWarpChunks + chunk;
      const int present = Weight::kFragments * kFragment % Config::kPanel == 0
                              ? kChunkFragments
                              : Weight::kFragments - index * Inputs::kPageFragments - own * kChunkFragments;
      if (exists && chunk == 0) page_ = consumer_.take_page();
      // So that a warp of whole slabs has constant offsets within them.
      const Weights weights = kWarpChunks % 2 == 0
                                  ? Weights(page_ + warp_ * (kOwnPageBytes / kConsumerWarps), chunk, lane_, present)
                                  : Weights(page_, own, lane_, present);
      if (exists && chunk + 1 == kWarpChunks) consumer_.release_page(lane_);
      return weights;
    }

   private:
    Consumer& consumer_;
    int panel_;
    int warp_;
    int lane_;
    const char* page_ = nullptr;
  };

  /// At least two chains of accumulators, which go into another wherever a factor's columns end.
  struct Sums {
    static constexpr int kChains = kOctets == 1 ? 2 : 1;  // of an octet

    MEGALOOM_DEVICE void add(const Weights& weights, const Fragments& fragments, const Inputs& inputs, int chunk) {
      MEGALOOM_UNROLL
      for (int i = 0; i < kChunkFragments; ++i) {
        const int fragment = chunk * kChunkFragments + i;
        MEGALOOM_UNROLL
        for (int octet = 0; octet < kOctets; ++octet) {
          mma(chains[octet + i % kChains], fragments[i], inputs.operand(fragment, 0, octet),
              inputs.operand(fragment, 1, octet));
        }
        const bool ends_group = Weights::kHasFactors && (fragment + 1) * kFragment % Weights::kFactorColumns == 0;
        MEGALOOM_UNROLL
        for (int j = 0; ends_group && j < 4 * kOctets; ++j) {
          scaled[j] += weights.factor(i, j % 4 / 2) * unscaled(j);
          chains[j / 4][j % 4] = chains[j / 4 + kChains - 1][j % 4] = 0;
        }
      }
    }
    [[nodiscard]] MEGALOOM_DEVICE float unscaled(int i) const {
      return kChains == 2 ? chains[0][i] + chains[1][i] : chains[i / 4][i % 4];
    }
    [[nodiscard]] MEGALOOM_DEVICE float total(int i) const {
      return Weights::kHasFactors ? scaled[i] * Weights::kLateGain : unscaled(i);
    }

    float chains[kOctets * kChains][4] = {};
    float scaled[4 * kOctets] = {};
  };

  /// Each chunk is read while the one before is multiplied.
  static MEGALOOM_DEVICE void add_unrolled(Sums& sums, Reader reader, const Inputs& inputs) {
    Weights chunks[2] = {reader.read(0, 0)};
    MEGALOOM_UNROLL
    for (int turn = 0; turn < kPanelChunks; ++turn) {
      if (const int next = turn + 1; next < kPanelChunks)
        chunks[next % 2] = reader.read(next / kWarpChunks, next % kWarpChunks);
      Fragments fragments;
      chunks[turn % 2].widen(fragments);
      sums.add(chunks[turn % 2], fragments, inputs, turn);
    }
  }

  /// For lossless weights. Unrolled, their seldom-run patching would miss the instruction cache at every chunk.
  static MEGALOOM_DEVICE void add_in_a_loop(Sums& sums, Reader reader, const Inputs& inputs) {
    MEGALOOM_NO_UNROLL
    for (int page = 0; page < kPanelPages; ++page) {
      Weights chunks[kWarpChunks];
      Fragments fragments[kWarpChunks];
      MEGALOOM_UNROLL
      for (int i = 0; i < kWarpChunks; ++i) chunks[i] = reader.read(page, i);
      MEGALOOM_UNROLL
      for (int i = 0; i < kWarpChunks; ++i) chunks[i].widen(fragments[i]);
      MEGALOOM_UNROLL
      for (int chunk = 0; chunk < kPanelChunks; ++chunk) {  // the inputs' registers take no index
        if (chunk / kWarpChunks == page)
          sums.add(chunks[chunk % kWarpChunks], fragments[chunk % kWarpChunks], inputs, chunk);
      }
    }
  }

  /// Multiplies this warp's columns of one strip's panel.
  static MEGALOOM_DEVICE void multiply(Consumer& consumer, const Inputs& inputs, int panel, int strip) {
    const int thread = thread_index();
    Sums sums;
    if constexpr (format_of<Config>().element == Element::kLossless) {
      add_in_a_loop(sums, Reader(consumer, panel, thread), inputs);
    } else {
      add_unrolled(sums, Reader(consumer, panel, thread), inputs);
    }
    put(sums, panel, strip, thread);
  }

  /// A small task's weights wait for its inputs in registers. That frees the ring early, and leaves only the tensor
  /// cores' work for after the hop.
  static MEGALOOM_DEVICE void multiply_held(Consumer& consumer, Inputs& inputs, int first, int strips) {
    constexpr int kStrips = greatest(Config::kHeldStrips, 1);
    const int thread = thread_index();
    Epilogue epilogue(consumer, first, 0, strips, consumer.row(kBias));
    Weights held[kStrips][kPanelChunks];
    MEGALOOM_UNROLL
    for (int strip = 0; strip < kStrips; ++strip) {
      Reader reader(consumer, 0, thread);
      MEGALOOM_UNROLL
      for (int chunk = 0; chunk < kPanelChunks; ++chunk) {
        if (strip == 0 || Weight::kCount % kStrips == 0 || strip < strips)
          held[strip][chunk] = reader.read(chunk / kWarpChunks, chunk % kWarpChunks);
      }
    }
    epilogue.await_residual(consumer);
    inputs.collect(consumer, 0, scratch<Scratch>().inputs, false);
    Sums sums[kStrips];
    MEGALOOM_UNROLL
    for (int turn = 0; turn < kStrips * kPanelChunks; ++turn) {
      const Weights& weights = held[turn % kStrips][turn / kStrips];
      Fragments fragments;
      weights.widen(fragments);
      sums[turn % kStrips].add(weights, fragments, inputs, turn / kStrips);
    }
    MEGALOOM_UNROLL
    for (int strip = 0; strip < kStrips; ++strip) put(sums[strip], 0, strip, thread);
    sync_consumers();
    epilogue.finish(consumer);
    give_normalized(consumer);
  }

  /// Each task has some columns of a layer norm's result. They come last, since nothing needs them soon.
  static MEGALOOM_DEVICE void give_normalized(Consumer& consumer) {
    if constexpr (constexpr int kVectors = Config::kNormalizedColumns / 8; kVectors > 0) {
      const Moments<Config>& moments = scratch<Scratch>().inputs.moments;
      MEGALOOM_NO_UNROLL
      for (int i = kConsumers - 1 - thread_index(); i < row_count<Config>(consumer) * kVectors; i += kConsumers) {
        const int token = i / kVectors;
        const int byte = 16 * (consumer.at(0) * kVectors + i % kVectors);
        if (byte >= 2 * Config::kInputs) continue;
        const char* source = consumer.row(kInput) + row_offset<Config>(consumer, token, kInput, 0) + byte;
        Words<4> values[1] = {load_relaxed<4>(source)};
        const Words<4> gains = load_constant<4>(consumer.row(kGain) + byte);
        const Words<4> shifts = Config::kShifts ? load_constant<4>(consumer.row(kShift) + byte) : Words<4>{};
        const float mean = moments.mean(token);
        const float scale = moments.scale(token);
        consumer.settle(kInput, source, values, [](int) { return 0; });
        const auto at = [&](int j) {
          return (bf16_at(values[0], j) - mean) * scale * bf16_at(gains, j) + bf16_at(shifts, j);
        };
        store_relaxed<4>(
            consumer.row(kNormalized) + row_offset<Config>(consumer, token, kNormalized, 0) + byte,
            {pack_bf16(at(0), at(1)), pack_bf16(at(2), at(3)), pack_bf16(at(4), at(5)), pack_bf16(at(6), at(7))});
      }
    }
  }

  /// Where the warps meet.
  static MEGALOOM_DEVICE void put(const Sums& sums, int panel, int strip, int thread) {
    MEGALOOM_UNROLL
    for (int i = 0; i < 4 * kOctets; ++i) {
      const int token = i / 4 * kMmaTokens + thread % 4 * 2 + i % 2;
      if (token >= kTokens) continue;
      float& sum = sum_at(strip, thread / 32, token, thread % 32 / 4 + i % 4 / 2 * 8);
      sum = sums.total(i) + (kPages > kPanelPages && panel > 0 ? sum : 0);
    }
  }

  /// One thread's pair of outputs. What it adds to them is requested before the product, to hide the trip.
  class Epilogue {
   public:
    Epilogue() = default;
    MEGALOOM_DEVICE Epilogue(Consumer& consumer, int group, int first_strip, int strips, const char* biases)
        : row_(thread_index() % kPairs * 2),
          strip_(first_strip + thread_index() / kPairs % kAbreast),
          token_(thread_index() / (kPairs * kAbreast)),
          column_((group + strip_) * Weight::kStripOutputs + row_),
          active_(strip_ < strips && token_ < row_count<Config>(consumer) && column_ < Weight::kOutputs) {
      if (!active_) return;
      if constexpr (Config::kGrouped) output_row_ = row_offset<Config>(consumer, token_, kOutput, 2 * Weight::kOutputs);
      if constexpr (Config::kResidual) residual_ = load_relaxed<1>(row_of(consumer, kResidual) + 2 * column_);
      if constexpr (Config::kAddsSplits) Consumer::request(addends_of(consumer), addends_, addend_at);
      if (Config::kBias && (!(Config::kGrouped || kIsPicked) || Weight::adds_group_bias(consumer.rank()))) {
        const char* bias = biases + 2 * ((group + strip_) * kFragment + row_);
        bias_[0] = load_constant<1>(bias);
        if constexpr (Config::kGated) bias_[1] = load_constant<1>(bias + kFragment);
      }
    }

    MEGALOOM_DEVICE void await_residual(Consumer& consumer) {
      if (Config::kResidual && active_)
        residual_ = consumer.settle(kResidual, row_of(consumer, kResidual) + 2 * column_, residual_);
    }

    MEGALOOM_DEVICE void finish(Consumer& consumer) {
      if (!active_) return;
      const float scale = Config::kNorm ? scratch<Scratch>().inputs.moments.scale(token_) : 1;
      float pair[2];
      MEGALOOM_UNROLL
      for (int i = 0; i < 2; ++i) {
        pair[i] = Weight::activate(total(row_ + i) * scale + bf16_at(bias_[0], i), column_ + i,
                                   Config::kGated ? total(row_ + 8 + i) * scale + bf16_at(bias_[1], i) : 0);
      }
      if constexpr (Config::kAddsSplits) consumer.settle(kAddends, addends_of(consumer), addends_, addend_at);
      if constexpr (Config::kHeldStrips == 0) await_residual(consumer);
      MEGALOOM_UNROLL
      for (int i = 0; i < 2 * kEarlierSplits; ++i) pair[i % 2] += bf16_at(addends_[i / 2], i % 2);
      MEGALOOM_UNROLL
      for (int i = 0; Config::kResidual && i < 2; ++i) pair[i] += bf16_at(residual_, i);
      char* output = Config::kGrouped ? consumer.row(kOutput) + output_row_ : row_of(consumer, kOutput);
      if constexpr (!Config::kAddsSplits) output += 2 * Weight::kOutputs * part_of(consumer);
      if constexpr (Config::kFloatOutput) {
        store_relaxed<2>(output + 4 * column_, {as_bits(pair[0]), as_bits(pair[1])});
      } else {
        store_relaxed<1>(output + 2 * column_, {pack_bf16(pair[0], pair[1])});
      }
    }

   private:
    static constexpr int kPairs = Weight::kStripOutputs / 2;

    [[nodiscard]] MEGALOOM_DEVICE char* row_of(const Consumer& consumer, int operand) const {
      return consumer.row(operand, first_token<Config>(consumer) + token_);
    }
    [[nodiscard]] MEGALOOM_DEVICE const char* addends_of(const Consumer& consumer) const {
      return row_of(consumer, kAddends) + 2 * column_;
    }
    static MEGALOOM_DEVICE int addend_at(int split) { return 2 * split * Weight::kOutputs; }

    [[nodiscard]] MEGALOOM_DEVICE float total(int row) const {
      float sum = 0;
      MEGALOOM_UNROLL
      for (int warp = 0; warp < kConsumerWarps; ++warp) sum += sum_at(strip_, warp, token_, row);
      return sum;
    }

    int row_ = 0;
    int strip_ = 0;
    int token_ = 0;
    int column_ = 0;
    bool active_ = false;
    int output_row_ = 0;
    Words<1> residual_ = {};
    Words<1> bias_[2] = {};
    Words<1> addends_[greatest(kEarlierSplits, 1)] = {};
  };
};

}  // namespace megaloom::device
