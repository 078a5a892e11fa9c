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

  /// An octet is the tokens of one mma. A piece is 16 bytes for each lane, and an octet's tokens divide the lanes.
  static constexpr int kOctets = ceil_div(Config::kTokens, kMmaTokens);
  static constexpr int kOctetTokens = Config::kTokens / kOctets;
  static constexpr int kTokenLanes = 32 / kOctetTokens;
  static constexpr int kOctetPieces = ceil_div(2 * kWarpFragments * kPages, kTokenLanes);
  static constexpr int kPieces = kOctetPieces * kOctets;  ///< the octets take turns

  struct Scratch {
    Words<4> pieces[kConsumerWarps][Config::kStagedPieces][32];
    float squares[Config::kTokens][kConsumerWarps];
  };

  /// The task's columns begin `first_byte` into each row. Lanes with no token read the last one's.
  MEGALOOM_DEVICE Panel(const Consumer& consumer, int first_byte) {
    // One token's only row is known without a trip to its block's members.
    const bool is_known = Config::kTokens == 1 && !(Config::kGrouped && Config::kPerSlot);
    MEGALOOM_UNROLL
    for (int octet = 0; octet < kOctets; ++octet) {
      const int row = least(octet * kMmaTokens + thread_index() % 32 / kTokenLanes, row_count<Config>(consumer) - 1);
      rows_[octet] =
          first_byte + (is_known ? 0 : row_offset<Config>(consumer, row, kInput, Config::kPerSlot ? 2 * kInputs : 0));
    }
  }

  /// Starts reading the panel that begins at a page. The operands of the last one stay valid.
  MEGALOOM_DEVICE void request(Consumer& consumer, int first_page) {
    const int thread = thread_index();
    MEGALOOM_UNROLL
    for (int piece = 0; Config::kNorm && piece < kGainPieces; ++piece) {
      const Spot spot = Spot::template of<32>(first_page, piece, thread);
      gains_[piece] = spot.exists ? load_constant<4>(spot.in(consumer.row(kGain))) : Words<4>{};
    }
    load(consumer.row(kInput), first_page, thread, 0, kPieces);
  }

  MEGALOOM_DEVICE void collect(Consumer& consumer, int first_page, Scratch& memory, bool under_way) {
    await_pieces(consumer, first_page, under_way);
    const int thread = thread_index();
    float squares[kOctets][4] = {};
    MEGALOOM_UNROLL
    for (int first = 0; first < kPieces; first += Config::kStagedPieces) transpose(first, memory, thread, squares);
    // A quad's sum lies on the diagonal of its pieces times themselves.
    const int lane = thread % 32;
    const bool is_on_diagonal = lane % 4 == lane / 8;
    MEGALOOM_UNROLL
    for (int octet = 0; Config::kNorm && octet < kOctets; ++octet) {
      const float own = lane / 4 % 2 == 0 ? squares[octet][0] : squares[octet][1];
      squares_[octet] = (first_page == 0 ? 0 : squares_[octet]) + (is_on_diagonal ? own : 0);
      if ((first_page + kPages) * Config::kPageColumns < kInputs) continue;
      const float total = lane_sum<kTokenLanes>(squares_[octet]);
      if (lane % kTokenLanes == 0) memory.squares[octet * kMmaTokens + lane / kTokenLanes][thread / 32] = total;
    }
  }

  /// Of the warp's fragments, counted through the panel.
  [[nodiscard]] MEGALOOM_DEVICE u32 operand(int fragment, int half, int octet) const {
    return operands_[fragment / 2][octet].word[fragment % 2 * 2 + half];
  }

 private:
  static constexpr int kInputs = Strips<Config>::kInputs;
  static constexpr int kTokenQuads = kTokenLanes / 4;
  static constexpr int kGainPieces = ceil_div(kOctetPieces, kOctetTokens);
  static constexpr int kOperands = kPages * kWarpFragments / 2;

  /// Where a lane's piece lies in a row. What all threads have in common is kept apart, to become an immediate.
  struct Spot {
    template <u32 kLanes>
    static MEGALOOM_DEVICE Spot of(int first_page, int piece, u32 thread) {
      constexpr u32 kWarpVectors = 2 * kWarpFragments;
      constexpr bool kIsWhole = kInputs % Config::kPanel == 0 && kWarpVectors * kPages % kLanes == 0;
      const u32 lane = kWarpVectors % kLanes == 0 ? thread % kLanes : 0;
      const u32 vector = piece * kLanes + thread % kLanes - lane;
      const u32 page = vector / kWarpVectors;
      const u32 own = 16 * ((first_page * kConsumerWarps + thread / 32) * kWarpVectors + lane);
      const u32 common = 16 * (page * kConsumerWarps * kWarpVectors + vector % kWarpVectors);
      return {own, common, kIsWhole || (page < kPages && own + common < 2 * kInputs)};
    }
    [[nodiscard]] MEGALOOM_DEVICE const char* in(const char* row) const { return row + own + common; }

    u32 own;
    u32 common;
    bool exists;
  };

  MEGALOOM_DEVICE void load(const char* input, int first_page, int thread, int first, int end) {
    MEGALOOM_UNROLL
    for (int piece = first; piece < end; ++piece) {
      const Spot spot = Spot::template of<kTokenLanes>(first_page, piece / kOctets, thread);
      pieces_[piece] = spot.exists ? load_relaxed<4>(spot.in(input + rows_[piece % kOctets])) : Words<4>{};
    }
  }

  /// Pieces are tested and read again in a few batches, since a thread has only so many predicates.
  MEGALOOM_DEVICE void await_pieces(Consumer& consumer, int first_page, bool under_way) {
    constexpr int kBatch = ceil_div(kPieces, 4);
    constexpr int kBatches = ceil_div(kPieces, kBatch);
    const char* const input = consumer.row(kInput);
    const int thread = thread_index();
    bool is_missing[kBatches];
    const auto any_missing = [&] {
      bool any = false;
      MEGALOOM_UNROLL
      for (int batch = 0; batch < kBatches; ++batch) {
        u32 largest[2] = {};
        MEGALOOM_UNROLL
        for (int i = 2 * batch * kBatch; i < 2 * least((batch + 1) * kBatch, kPieces); ++i)
          largest[i % 2] = largest_of(largest[i % 2], pieces_[i / 2].word[i % 2], pieces_[i / 2].word[2 + i % 2]);
        any |= is_missing[batch] = largest[0] == kPoison || largest[1] == kPoison;
      }
      return any;
    };
    consumer.collect(kInput, under_way, any_missing, [&] {
      MEGALOOM_UNROLL
      for (int batch = 0; batch < kBatches; ++batch) {
        if (is_missing[batch]) load(input, first_page, thread, batch * kBatch, least((batch + 1) * kBatch, kPieces));
      }
    });
  }

  /// All tokens share the gains, so each lane holds only a part of them.
  [[nodiscard]] MEGALOOM_DEVICE u32 gain(int piece, int word, int lane) const {
    const u32 own = gains_[piece / kOctetTokens].word[word];
    return Config::kTokens == 1 ? own : shuffle_xor(own, (piece % kOctetTokens ^ lane / kTokenLanes) * kTokenLanes);
  }

  /// Four lanes' words are transposed as 4 x 4, which gives each its operands of two fragments. The swizzle spreads
  /// the loads over all banks.
  MEGALOOM_DEVICE void transpose(int first, Scratch& memory, int thread, float (&squares)[kOctets][4]) {
    const int lane = thread % 32;
    const int end = least(first + Config::kStagedPieces, kPieces);
    auto& buffer = memory.pieces[thread / 32];
    const auto place = [](u32 quad, u32 vector) { return 4 * quad + (vector ^ quad / 2); };
    if (first > 0 || Config::kPanel < kInputs) sync_warp();
    MEGALOOM_UNROLL
    for (int piece = first; piece < end; ++piece) {
      Words<4> pairs = pieces_[piece];
      MEGALOOM_UNROLL
      for (int i = 0; Config::kNorm && i < 4; i += 2)
        mma(squares[piece % kOctets], {pairs.word[i], 0, pairs.word[i + 1], 0}, pairs.word[i], pairs.word[i + 1]);
      MEGALOOM_UNROLL
      for (int word = 0; word < 4; ++word) {
        u32& pair = pairs.word[word];
        if (Config::kNorm && piece % kOctets == 0) gain_.word[word] = gain(piece / kOctets, word, lane);
        if constexpr (Config::kNorm && Config::kAddsOne) pair = multiply_add_pairs(pair, gain_.word[word], pair);
        if constexpr (Config::kNorm && !Config::kAddsOne) pair = multiply_pairs(pair, gain_.word[word]);
        if constexpr (Chunk<Config>::kEarlyGain != 1) pair = multiply_pairs(pair, twice(Chunk<Config>::kEarlyGain));
      }
      buffer[piece - first][place(lane / 4, lane % 4)] = pairs;
    }
    sync_warp();
    MEGALOOM_UNROLL
    for (int i = first * kTokenQuads; i < least(end * kTokenQuads, kOperands * kOctets); ++i) {
      operands_[i / kOctets][i % kOctets] = load_matrices(lane, [&](u32 row) {
        return &buffer[i / kTokenQuads - first][place(row % kOctetTokens * kTokenQuads + i % kTokenQuads, row / 8)];
      });
    }
  }

  u32 rows_[kOctets];
  float squares_[kOctets] = {};
  Words<4> pieces_[kPieces];
  Words<4> gains_[kGainPieces];
  Words<4> gain_ = {};
  Words<4> operands_[kOperands][kOctets];
};

}  // namespace megaloom::device
