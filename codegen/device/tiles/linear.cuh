#pragma once

// A task multiplies some strips of a weight by all tokens. Weights are the tensor core's A operand and tokens its 8
// columns. The warps divide each page's columns, so a warp stages only the inputs that it multiplies and starts as
// soon as they arrive. They meet once, to add up a group of strips. A grouped product takes one block's
// members in place of all tokens, and their group's rows of the weight.

#include "codegen/device/consumer.cuh"
#include "codegen/device/fragments.cuh"
#include "codegen/device/loader.cuh"

namespace megaloom::device {

template <class Config>
class Linear {
 public:
  static MEGALOOM_DEVICE void load(Loader& loader) {
    const char* weight = loader.row(kWeight);
    if constexpr (Config::kGrouped) {
      if (loader.block().is_void()) return;
      weight += static_cast<u64>(loader.block().group) * Weight::kCount * Weight::kBytes;
    }
    const int first = loader.at(kStripAxis) * loader.argument();
    const int end = least(first + loader.argument(), Weight::kCount);
    if constexpr (Config::kNorm) prefetch_l2(loader.row(kGain), 2 * Weight::kInputs);
    if constexpr (Config::kBias) prefetch_l2(loader.row(kBias) + 2 * kFragment * first, 2 * kFragment * (end - first));
    const char* prefetched = weight;
    for (int group = first; group < end; group += kGroup) {
      for (int panel = 0; panel < kPages; panel += kPanelPages) {
        for (int strip = group; strip < least(group + kGroup, end); ++strip) {
          MEGALOOM_NO_UNROLL
          for (int page = panel; page < least(panel + kPanelPages, kPages); ++page) {
            const int bytes = least(kPageBytes, Weight::kBytes - page * kPageBytes);
            const char* source = weight + (static_cast<u64>(strip) * Weight::kBytes + page * kPageBytes);
            loader.prefetch_if_full(source, weight + static_cast<u64>(end) * Weight::kBytes, prefetched);
            loader.open_page(bytes);
            loader.copy(0, source, bytes);
            loader.close_page();
          }
        }
      }
    }
  }

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const int first = consumer.at(kStripAxis) * consumer.argument();
    const int end = least(first + consumer.argument(), Weight::kCount);
    for (int group = first; group < end; group += kGroup) {
      const int strips = least(kGroup, end - group);
      Epilogue epilogue(consumer, group, strips);
      MEGALOOM_NO_UNROLL
      for (int panel = 0; panel < kPages; panel += kPanelPages) {
        if (kPages > kPanelPages || group == first) stage(consumer, panel, group == first);
        if (panel == 0) epilogue.request_residual(consumer);
        MEGALOOM_NO_UNROLL
        for (int strip = 0; strip < strips; ++strip) multiply(consumer, panel, strip);
      }
      sync_consumers();
      epilogue.finish(consumer);
      if (group + kGroup < end) sync_consumers();
    }
  }

 private:
  enum Operands : unsigned char { kOutput, kInput, kWeight, kGain, kBias, kResidual };

  using Weight = Strips<Config>;

  static constexpr int kTokens = Config::kTokens;
  static constexpr int kStripAxis = Config::kGrouped ? 1 : 0;
  static constexpr int kGroup = Config::kGroup;
  static constexpr int kPageFragments = kPageBytes / kFragmentBytes;
  static constexpr int kPageColumns = kPageFragments * kFragment;
  static constexpr int kPages = ceil_div(Weight::kFragments, kPageFragments);  // of one strip
  static constexpr int kPanelPages = Config::kPanel / kPageColumns;            // whose inputs are staged together
  static constexpr int kWarpFragments = kPageFragments / kConsumerWarps;
  static constexpr int kWarpVectors = 2 * kWarpFragments;  // 16-byte pieces of one token's input, per page
  static constexpr int kLaneVectors = ceil_div(kPanelPages * kWarpVectors, 32);

  static_assert(kWarpFragments % 2 == 0, "a lane reads the inputs of two fragments at once");
  static_assert(kGroup * kTokens * Weight::kStripOutputs / 2 <= kConsumers,
                "each pair of outputs needs its own thread");

  struct Scratch {
    /// Each run of 16 words is transposed as 4 x 4, so that a lane's B operands for two fragments are adjacent.
    /// The padding puts neighbouring tokens in different banks.
    alignas(16) u32 inputs[kTokens][Config::kPanel / 2 + 16];
    float sums[kGroup][kConsumerWarps][kTokens][kFragment];
    float squares[kTokens][kConsumerWarps];
  };

  static MEGALOOM_DEVICE int row_count(const Consumer& consumer) {
    return Config::kGrouped ? consumer.block().members : consumer.tokens();
  }

  /// Of one of the task's rows, in an operand.
  static MEGALOOM_DEVICE int row_offset(const Consumer& consumer, int row, int operand, u32 slot_stride) {
    if constexpr (!Config::kGrouped) return row * static_cast<int>(consumer.stride(operand));
    const Member member = consumer.members()[consumer.block().first_member + least(row, consumer.block().members - 1)];
    return static_cast<int>(member.offset(consumer.stride(operand), slot_stride));
  }

  /// Copies this warp's columns of a panel to shared memory. The norm's gain is applied here, its scale at the end.
  static MEGALOOM_DEVICE void stage(Consumer& consumer, int panel, bool first_group) {
    const int warp = thread_index() / 32;
    const int lane = thread_index() % 32;
    const auto vector_of = [=](int piece) {
      const int index = piece % kLaneVectors * 32 + lane;
      return (index / kWarpVectors * kConsumerWarps + warp) * kWarpVectors + index % kWarpVectors;
    };
    const auto offset_of = [=](int piece) {
      const int column = panel * kPageColumns + 8 * vector_of(piece);
      return 8 * vector_of(piece) < Config::kPanel && column < Weight::kInputs ? 2 * column : -1;
    };

    Words<4> gains[kLaneVectors] = {};
    if constexpr (Config::kNorm) {
      MEGALOOM_UNROLL
      for (int piece = 0; piece < kLaneVectors; ++piece) {
        if (offset_of(piece) >= 0) gains[piece] = load_constant<4>(consumer.row(kGain) + offset_of(piece));
      }
    }
    int rows[kTokens];
    MEGALOOM_UNROLL
    for (int row = 0; row < kTokens; ++row)
      rows[row] = row_offset(consumer, row, kInput, Config::kPerSlot ? 2 * Weight::kInputs : 0);
    const int tokens = kTokens == 1 ? 1 : row_count(consumer);
    Words<4> pieces[kTokens * kLaneVectors];
    consumer.receive(
        kInput, consumer.row(kInput), pieces,
        [=](int piece) {
          const int token = piece / kLaneVectors;
          return token < tokens && offset_of(piece) >= 0 ? rows[token] + offset_of(piece) : -1;
        },
        panel > 0 || !first_group);

    auto& memory = scratch<Scratch>();
    float squares[kTokens] = {};
    MEGALOOM_UNROLL
    for (int piece = 0; piece < kTokens * kLaneVectors; ++piece) {
      const int vector = vector_of(piece);
      if (8 * vector >= Config::kPanel) continue;
      MEGALOOM_UNROLL
      for (int word = 0; word < 4; ++word) {
        u32 pair = pieces[piece].word[word];
        if constexpr (Config::kNorm) {
          const u32 gain = gains[piece % kLaneVectors].word[word];
          squares[piece / kLaneVectors] += low_bf16(pair) * low_bf16(pair) + high_bf16(pair) * high_bf16(pair);
          pair = pack_bf16(low_bf16(pair) * low_bf16(gain), high_bf16(pair) * high_bf16(gain));
        }
        memory.inputs[piece / kLaneVectors][vector / 4 * 16 + word * 4 + vector % 4] = pair;
      }
    }
    if (Config::kNorm && first_group) {
      MEGALOOM_UNROLL
      for (int token = 0; token < kTokens; ++token) {
        const float total = lane_sum(squares[token]);
        if (lane == 0) memory.squares[token][warp] = total + (panel == 0 ? 0 : memory.squares[token][warp]);
      }
    }
    sync_warp();
  }

  /// Multiplies this warp's columns of one strip's panel.
  static MEGALOOM_DEVICE void multiply(Consumer& consumer, int panel, int strip) {
    const int warp = thread_index() / 32;
    const int lane = thread_index() % 32;
    auto& memory = scratch<Scratch>();
    const auto* inputs = reinterpret_cast<const Words<4>*>(memory.inputs[lane / 4 % kTokens]) + lane % 4;
    float even[4] = {};
    float odd[4] = {};
    MEGALOOM_NO_UNROLL
    for (int page = 0; page < least(kPanelPages, kPages - panel); ++page) {
      Words<4> b[kWarpFragments / 2];
      MEGALOOM_UNROLL
      for (int i = 0; i < kWarpFragments / 2; ++i) b[i] = inputs[(page * kConsumerWarps + warp) * kWarpVectors + 4 * i];
      const auto* weights = reinterpret_cast<const Words<4>*>(consumer.take_page()) + warp * kWarpFragments * 32 + lane;
      const int present = Weight::kFragments - (panel + page) * kPageFragments - warp * kWarpFragments;
      Words<4> a[kWarpFragments];
      MEGALOOM_UNROLL
      for (int i = 0; i < kWarpFragments; ++i) {
        a[i] = Weight::kFragments % kPageFragments == 0 || i < present ? weights[32 * i] : Words<4>{};
      }
      MEGALOOM_UNROLL
      for (int i = 0; i < kWarpFragments / 2; ++i) {
        mma(even, a[2 * i], b[i].word[0], b[i].word[1]);
        mma(odd, a[2 * i + 1], b[i].word[2], b[i].word[3]);
      }
      consumer.release_page(lane);
    }
    MEGALOOM_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int token = lane % 4 * 2 + i % 2;
      if (token >= kTokens) continue;
      float& sum = memory.sums[strip][warp][token][lane / 4 + i / 2 * 8];
      sum = even[i] + odd[i] + (kPages > kPanelPages && panel > 0 ? sum : 0);
    }
  }

  /// One thread's pair of outputs. What it adds to them is requested before the product, to hide the trip.
  class Epilogue {
   public:
    MEGALOOM_DEVICE Epilogue(Consumer& consumer, int group, int strips)
        : row_(thread_index() % kPairs * 2),
          strip_(thread_index() / kPairs % kGroup),
          token_(thread_index() / (kPairs * kGroup)),
          column_((group + strip_) * Weight::kStripOutputs + row_),
          active_(strip_ < strips && token_ < row_count(consumer) && column_ < Weight::kOutputs) {
      if (!active_) return;
      if constexpr (Config::kGrouped) output_row_ = row_offset(consumer, token_, kOutput, 2 * Weight::kOutputs);
      if constexpr (Config::kBias) {
        const char* bias = consumer.row(kBias) + 2 * ((group + strip_) * kFragment + row_);
        bias_[0] = load_constant<1>(bias);
        if constexpr (Config::kGated) bias_[1] = load_constant<1>(bias + kFragment);
      }
    }

    /// After the inputs: the residual is older than they are, so by then one trip gets it.
    MEGALOOM_DEVICE void request_residual(Consumer& consumer) {
      if (Config::kResidual && active_) residual_ = load_relaxed<1>(consumer.row(kResidual, token_) + 2 * column_);
    }

    MEGALOOM_DEVICE void finish(Consumer& consumer) const {
      if (!active_) return;
      const float scale = norm_scale();
      float pair[2];
      MEGALOOM_UNROLL
      for (int i = 0; i < 2; ++i) {
        pair[i] = Weight::activate(total(row_ + i) * scale + bf16_at(bias_[0], i), column_ + i);
        if constexpr (Config::kGated) pair[i] *= total(row_ + 8 + i) * scale + bf16_at(bias_[1], i);
      }
      if constexpr (Config::kResidual) {
        const Words<1> residual = consumer.settle(kResidual, consumer.row(kResidual, token_) + 2 * column_, residual_);
        pair[0] += bf16_at(residual, 0);
        pair[1] += bf16_at(residual, 1);
      }
      char* output = Config::kGrouped ? consumer.row(kOutput) + output_row_ : consumer.row(kOutput, token_);
      if constexpr (Config::kFloatOutput) {
        store_relaxed<2>(output + 4 * column_, {as_bits(pair[0]), as_bits(pair[1])});
      } else {
        store_relaxed<1>(output + 2 * column_, {pack_bf16(pair[0], pair[1])});
      }
    }

   private:
    static constexpr int kPairs = Weight::kStripOutputs / 2;

    [[nodiscard]] MEGALOOM_DEVICE float total(int row) const {
      float sum = 0;
      MEGALOOM_UNROLL
      for (int warp = 0; warp < kConsumerWarps; ++warp) sum += scratch<Scratch>().sums[strip_][warp][token_][row];
      return sum;
    }

    [[nodiscard]] MEGALOOM_DEVICE float norm_scale() const {
      if constexpr (!Config::kNorm) return 1;
      float squares = 0;
      MEGALOOM_UNROLL
      for (const float part : scratch<Scratch>().squares[token_]) squares += part;
      return reciprocal_root(squares * (1.0F / Config::kInputs) + Config::kEpsilon);
    }

    int row_;
    int strip_;
    int token_;
    int column_;
    bool active_;
    int output_row_ = 0;
    Words<1> residual_ = {};
    Words<1> bias_[2] = {};
  };
};

}  // namespace megaloom::device
