#pragma once

#include "codegen/device/runtime/consumer.cuh"
#include "codegen/device/tiles/parts/chunk.cuh"

namespace megaloom::device {

/// Where one of a product's rows lies in an operand: a token's, or that of a member of the task's block.
template <class Config>
MEGALOOM_DEVICE int row_offset(const Consumer& consumer, int row, int operand, u32 slot_stride) {
  if constexpr (!Config::kGrouped) return row * static_cast<int>(consumer.stride(operand));
  const Member member = consumer.members()[consumer.block().first_member + row];
  return static_cast<int>(member.offset(consumer.stride(operand), slot_stride));
}

template <class Config>
MEGALOOM_DEVICE int row_count(const Consumer& consumer) {
  return Config::kGrouped ? consumer.block().members : consumer.tokens();
}

/// One warp's columns of a product's input, for some pages of the weight. They stay in registers as the tensor core's B
/// operands, so shared memory is left to the ring and its bandwidth to the weights. A norm's gain is applied here.
template <class Config, int kInput, int kGain>
class Panel {
 public:
  static constexpr int kPageFragments = Config::kPageColumns / kFragment;
  static constexpr int kWarpFragments = kPageFragments / kConsumerWarps;  ///< of one page
  static constexpr int kPages = Config::kPanel / (kPageFragments * kFragment);

  /// A piece is 16 bytes for each lane, and the tokens divide the lanes.
  static constexpr int kTokenLanes = 32 / Config::kTokens;
  static constexpr int kPieces = ceil_div(2 * kWarpFragments * kPages, kTokenLanes);
  static constexpr int kPiecesAtOnce = least(kPieces, 4);

  struct Scratch {
    Words<4> pieces[kConsumerWarps][kPiecesAtOnce][32];
    float squares[Config::kTokens][kConsumerWarps];
  };

  explicit MEGALOOM_DEVICE Panel(const Consumer& consumer) {
    const int row = thread_index() % 32 / kTokenLanes;
    if (Config::kTokens > 1 && row >= row_count<Config>(consumer)) return;
    // One token's only row is known without a trip to its block's members.
    const bool is_known = Config::kTokens == 1 && !Config::kPerSlot;
    row_ = is_known ? 0 : row_offset<Config>(consumer, row, kInput, Config::kPerSlot ? 2 * kInputs : 0);
  }

  /// Starts reading the panel that begins at a page. The operands of the last one stay valid.
  MEGALOOM_DEVICE void request(const Consumer& consumer, int first_page) {
    if constexpr (Config::kNorm) {
      MEGALOOM_UNROLL
      for (int piece = 0; piece < kGainPieces; ++piece) {
        const int offset = offsets<32>(first_page, true)(piece);
        gains_[piece] = offset < 0 ? Words<4>{} : load_constant<4>(consumer.row(kGain) + offset);
      }
    }
    Consumer::request(consumer.row(kInput) + row_, pieces_, offsets<kTokenLanes>(first_page, has_row()));
  }

  MEGALOOM_DEVICE void collect(Consumer& consumer, int first_page, Scratch& memory, bool under_way) {
    consumer.collect(kInput, consumer.row(kInput) + row_, pieces_, offsets<kTokenLanes>(first_page, has_row()),
                     under_way);
    if (first_page == 0) squares_ = 0;
    MEGALOOM_UNROLL
    for (int first = 0; first < kPieces; first += kPiecesAtOnce) transpose(first, memory);
    if (!Config::kNorm || (first_page + kPages) * kPageFragments * kFragment < kInputs) return;
    const float total = lane_sum<kTokenLanes>(squares_);
    const int thread = thread_index();
    if (thread % kTokenLanes == 0) memory.squares[thread % 32 / kTokenLanes][thread / 32] = total;
  }

  /// Of the warp's fragments, counted through the panel.
  [[nodiscard]] MEGALOOM_DEVICE u32 operand(int fragment, int half) const {
    return operands_[fragment / 2].word[fragment % 2 * 2 + half];
  }

 private:
  static constexpr int kInputs = Strips<Config>::kInputs;
  static constexpr int kTokenQuads = kTokenLanes / 4;
  static constexpr int kGainPieces = ceil_div(kPieces, Config::kTokens);
  static constexpr int kOperands = kPages * kWarpFragments / 2;

  [[nodiscard]] MEGALOOM_DEVICE bool has_row() const { return Config::kTokens == 1 || row_ >= 0; }

  /// Where this lane's pieces lie in a row that `kLanes` share, or -1.
  template <u32 kLanes>
  static MEGALOOM_DEVICE auto offsets(int first_page, bool exists) {
    constexpr u32 kWarpVectors = 2 * kWarpFragments;
    constexpr bool kIsWhole = kInputs % Config::kPanel == 0 && kWarpVectors * kPages % kLanes == 0;
    return [=, thread = static_cast<u32>(thread_index())](int piece) {
      const u32 vector = piece * kLanes + thread % kLanes;
      const u32 page = vector / kWarpVectors;
      const u32 column =
          8 * (((first_page + page) * kConsumerWarps + thread / 32) * kWarpVectors + vector % kWarpVectors);
      return exists && (kIsWhole || (page < kPages && column < kInputs)) ? static_cast<int>(2 * column) : -1;
    };
  }

  /// All tokens share the gains, so each lane holds only a part of them.
  [[nodiscard]] MEGALOOM_DEVICE u32 gain(int piece, int word, int lane) const {
    const u32 own = gains_[piece / Config::kTokens].word[word];
    return Config::kTokens == 1 ? own : shuffle_xor(own, (piece % Config::kTokens ^ lane / kTokenLanes) * kTokenLanes);
  }

  /// Four lanes' words are transposed as 4 x 4, which gives each its operands of two fragments. The swizzle spreads
  /// the stores over all banks.
  MEGALOOM_DEVICE void transpose(int first, Scratch& memory) {
    const int lane = thread_index() % 32;
    auto& buffer = memory.pieces[thread_index() / 32];
    const auto place = [](u32 quad, u32 word) { return 4 * quad + (word ^ quad / 2); };
    if (first > 0 || Config::kPanel < kInputs) sync_warp();
    MEGALOOM_UNROLL
    for (int piece = first; piece < least(first + kPiecesAtOnce, kPieces); ++piece) {
      MEGALOOM_UNROLL
      for (int word = 0; word < 4; ++word) {
        u32 pair = pieces_[piece].word[word];
        if constexpr (Config::kNorm) {
          squares_ += low_bf16(pair) * low_bf16(pair) + high_bf16(pair) * high_bf16(pair);
          pair = multiply_pairs(pair, gain(piece, word, lane));
        }
        if constexpr (Chunk<Config>::kEarlyGain != 1) pair = multiply_pairs(pair, twice(Chunk<Config>::kEarlyGain));
        buffer[piece - first][place(lane / 4, word)].word[lane % 4] = pair;
      }
    }
    sync_warp();
    MEGALOOM_UNROLL
    for (int i = first * kTokenQuads; i < least((first + kPiecesAtOnce) * kTokenQuads, kOperands); ++i) {
      const u32 quad = lane / 4 % Config::kTokens * kTokenQuads + i % kTokenQuads;
      operands_[i] = buffer[i / kTokenQuads - first][place(quad, lane % 4)];
    }
  }

  int row_ = -1;
  float squares_ = 0;
  Words<4> pieces_[kPieces];
  Words<4> gains_[kGainPieces];
  Words<4> operands_[kOperands];
};

}  // namespace megaloom::device
