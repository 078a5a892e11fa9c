#pragma once

#include "codegen/device/runtime/consumer.cuh"
#include "codegen/device/tiles/parts/chunk.cuh"

namespace megaloom::device {

/// Of the task, where a step's tokens are taken in blocks.
template <class Config>
MEGALOOM_DEVICE int first_token(const TaskView& task) {
  return Config::kBlockAxis > 0 ? task.at(Config::kBlockAxis) * Config::kTokens : 0;
}

/// Where one of a product's rows lies in an operand: a token's, or that of a member of the task's block.
template <class Config>
MEGALOOM_DEVICE int row_offset(const Consumer& consumer, int row, int operand, u32 slot_stride) {
  if constexpr (!Config::kGrouped)
    return (first_token<Config>(consumer) + row) * static_cast<int>(consumer.stride(operand));
  const Member member = consumer.members()[consumer.block().first_member + row];
  return static_cast<int>(member.offset(consumer.stride(operand), slot_stride));
}

template <class Config>
MEGALOOM_DEVICE int row_count(const Consumer& consumer) {
  if constexpr (Config::kBlockAxis > 0)
    return least(consumer.tokens() - first_token<Config>(consumer), Config::kTokens);
  return Config::kGrouped ? consumer.block().members : consumer.tokens();
}

/// Each warp's part of the sums that normalize the tokens' rows.
template <class Config>
struct Moments {
  [[nodiscard]] MEGALOOM_DEVICE float mean(int token) const { return average(sums[Config::kCenters ? 1 : 0][token]); }

  /// With epsilon.
  [[nodiscard]] MEGALOOM_DEVICE float variance(int token) const {
    constexpr float kResolution = 0x1p-22F;  // of the difference below, so that a constant row magnifies no rounding
    const float square = average(sums[0][token]);
    if constexpr (!Config::kCenters) return square + Config::kEpsilon;
    return maximum(square - mean(token) * mean(token), kResolution * square) + Config::kEpsilon;
  }

  [[nodiscard]] MEGALOOM_DEVICE float scale(int token) const { return reciprocal_root(variance(token)); }

  static MEGALOOM_DEVICE float average(const float (&parts)[kConsumerWarps]) {
    float total = 0;
    MEGALOOM_UNROLL
    for (const float part : parts) total += part;
    return total * (1.0F / Config::kInputs);
  }

  float sums[Config::kCenters ? 2 : 1][Config::kTokens][kConsumerWarps];  ///< of the squares, and of the values
};

/// One warp's columns of a product's input, for some pages of the weight. They stay in registers as the tensor core's B
/// operands, so shared memory is left to the ring and its bandwidth to the weights. A norm's gain is applied here,
/// and its scale to the result.
template <class Config, int kInput, int kGain, int kShift>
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
    Moments<Config> moments;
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
      if constexpr (Config::kCenters)
        shifts_[piece] = Config::kShifts && spot.exists ? load_constant<4>(spot.in(consumer.row(kShift))) : Words<4>{};
    }
    load(consumer.row(kInput), first_page, thread, 0, kPieces);
  }

  MEGALOOM_DEVICE void collect(Consumer& consumer, int first_page, Scratch& memory, bool under_way) {
    await_pieces(consumer, first_page, under_way);
    const int thread = thread_index();
    if constexpr (Config::kCenters) center(memory.moments, thread);
    float squares[kOctets][4] = {};
    MEGALOOM_UNROLL
    for (int first = 0; first < kPieces; first += Config::kStagedPieces) transpose(first, memory, thread, squares);
    const int lane = thread % 32;
    MEGALOOM_UNROLL
    for (int octet = 0; kIsRmsNorm && octet < kOctets; ++octet) {
      squares_[octet] = (first_page == 0 ? 0 : squares_[octet]) + on_diagonal(squares[octet], lane);
      if ((first_page + kPages) * Config::kPageColumns < kInputs) continue;
      share(memory.moments.sums[0], squares_[octet], octet, thread);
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
  static constexpr bool kIsRmsNorm = Config::kNorm && !Config::kCenters;

  static_assert(!Config::kCenters || Config::kPanel >= kInputs, "the mean is needed before the first product");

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

  /// All tokens share the gains and the shifts, so each lane holds only a part of them.
  static MEGALOOM_DEVICE u32 word_of(const Words<4> (&vector)[kGainPieces], int piece, int word, int lane) {
    const u32 own = vector[piece / kOctetTokens].word[word];
    return Config::kTokens == 1 ? own : shuffle_xor(own, (piece % kOctetTokens ^ lane / kTokenLanes) * kTokenLanes);
  }

  /// A quad's sum lies on the diagonal of its pieces times themselves.
  static MEGALOOM_DEVICE float on_diagonal(const float* products, int lane) {
    const float own = lane / 4 % 2 == 0 ? products[0] : products[1];
    return lane % 4 == lane / 8 ? own : 0;
  }

  static MEGALOOM_DEVICE void share(float (&parts)[Config::kTokens][kConsumerWarps], float own, int octet, int thread) {
    const float total = lane_sum<kTokenLanes>(own);
    if (thread % kTokenLanes == 0) parts[octet * kMmaTokens + thread % 32 / kTokenLanes][thread / 32] = total;
  }

  /// Makes each piece (input - mean) * gain + shift * deviation: a layer norm's result before its scale.
  MEGALOOM_DEVICE void center(Moments<Config>& moments, int thread) {
    const int lane = thread % 32;
    const u32 ones = twice(1);
    float sums[kOctets][4] = {};
    MEGALOOM_UNROLL
    for (int i = 0; i < 2 * kPieces; ++i) {
      const u32* pairs = pieces_[i / 2].word + i % 2 * 2;
      mma(sums[i / 2 % kOctets], {pairs[0], ones, pairs[1], ones}, pairs[0], pairs[1]);
    }
    MEGALOOM_UNROLL
    for (int i = 0; i < 2 * kOctets; ++i)
      share(moments.sums[i % 2], on_diagonal(sums[i / 2] + i % 2 * 2, lane), i / 2, thread);
    sync_consumers();

    struct {
      u32 mean, rest, deviation;  // a mean far from zero needs more bits than bfloat16 has
    } of[kOctets];
    MEGALOOM_UNROLL
    for (int octet = 0; octet < kOctets; ++octet) {
      const int token = octet * kMmaTokens + lane / kTokenLanes;
      const float mean = moments.mean(token);
      const float rest = mean - low_bf16(twice(mean));
      const float deviation = moments.variance(token) * moments.scale(token);
      of[octet] = {twice(mean), pack_bf16(rest, rest), pack_bf16(deviation, deviation)};
    }
    MEGALOOM_UNROLL
    for (int i = 0; i < 4 * kOctetPieces; ++i) {
      const u32 gain = word_of(gains_, i / 4, i % 4, lane);
      const u32 shift = Config::kShifts ? word_of(shifts_, i / 4, i % 4, lane) : 0;
      MEGALOOM_UNROLL
      for (int octet = 0; octet < kOctets; ++octet) {
        u32& pair = pieces_[i / 4 * kOctets + octet].word[i % 4];
        pair = multiply_add_pairs(of[octet].rest, twice(-1), multiply_add_pairs(of[octet].mean, twice(-1), pair));
        pair = multiply_add_pairs(pair, gain, multiply_pairs(shift, of[octet].deviation));
      }
    }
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
      for (int i = 0; kIsRmsNorm && i < 4; i += 2)
        mma(squares[piece % kOctets], {pairs.word[i], 0, pairs.word[i + 1], 0}, pairs.word[i], pairs.word[i + 1]);
      MEGALOOM_UNROLL
      for (int word = 0; word < 4; ++word) {
        u32& pair = pairs.word[word];
        if (kIsRmsNorm && piece % kOctets == 0) gain_.word[word] = word_of(gains_, piece / kOctets, word, lane);
        if constexpr (kIsRmsNorm && Config::kAddsOne) pair = multiply_add_pairs(pair, gain_.word[word], pair);
        if constexpr (kIsRmsNorm && !Config::kAddsOne) pair = multiply_pairs(pair, gain_.word[word]);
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
  Words<4> shifts_[kGainPieces];
  Words<4> gain_ = {};
  Words<4> operands_[kOperands][kOctets];
};

}  // namespace megaloom::device
