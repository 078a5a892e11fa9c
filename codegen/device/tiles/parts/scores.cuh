#pragma once

// Reading a row of logits, and finding its best token.

#include "codegen/device/runtime/consumer.cuh"
#include "manifest/serving_abi.h"

namespace megaloom::device {

MEGALOOM_DEVICE float no_score() { return as_float(0xFF800000); }

/// A NaN never wins.
struct Candidate {
  static MEGALOOM_DEVICE Candidate worst() { return {no_score(), 0}; }

  [[nodiscard]] MEGALOOM_DEVICE bool beats(Candidate other) const {
    return score > other.score || (score == other.score && index < other.index);
  }
  MEGALOOM_DEVICE void consider(Candidate other) {
    if (other.beats(*this)) *this = other;
  }

  /// Among those of all threads. `of_warp` is shared memory that no thread still reads.
  [[nodiscard]] MEGALOOM_DEVICE Candidate best_of_all(Candidate* of_warp) const {
    Candidate best = *this;
    MEGALOOM_UNROLL
    for (int lanes = 1; lanes < 32; lanes *= 2)
      best.consider({as_float(shuffle_xor(as_bits(best.score), lanes)), shuffle_xor(best.index, lanes)});
    if (thread_index() % 32 == 0) of_warp[thread_index() / 32] = best;
    sync_consumers();
    for (int warp = 0; warp < kConsumerWarps; ++warp) best.consider(of_warp[warp]);
    return best;
  }

  float score;
  u32 index;
};

/// Columns that a warp reads at once, four to a lane.
class Stretch {
 public:
  static constexpr int kColumns = 128;
  static constexpr int kNoColumn = 1 << 30;

  Stretch() = default;
  /// `first` is a multiple of 4.
  MEGALOOM_DEVICE Stretch(int first, int end) : bits_(8U * first + (least(end - first, kColumns) - 1) / 4) {}

  [[nodiscard]] MEGALOOM_DEVICE int column_of(u32 lane) const {
    return lane <= bits_ % 32 ? static_cast<int>(4 * (bits_ / 32 + lane)) : kNoColumn;
  }

 private:
  u32 bits_ = 0;  ///< its first piece, above its last lane
};

/// A lane's part of a stretch. What it lacks is minus infinity.
struct Piece {
  float scores[4];
  int column;
};

/// A token's logits or, given its request's history, the scores that its biases and penalties make of them.
class Scores {
 public:
  MEGALOOM_DEVICE Scores(Consumer& consumer, int operand, const TokenHistory* history = nullptr,
                         const Penalties* penalties = nullptr, int earlier_drafts = 0)
      : consumer_(consumer),
        operand_(operand),
        history_(history),
        penalties_(penalties),
        earlier_drafts_(earlier_drafts) {}

  /// Reads `kPieces` vectors at a time, and unrolls the visits of `kUnrolled`. A draw's noise is a hundred
  /// instructions, so its copies would be a quarter of a kernel and of its compile time.
  template <int kPieces = 4, int kUnrolled = 1, class Visit>
  MEGALOOM_DEVICE void scan(int begin, int end, Visit visit) const {
    MEGALOOM_NO_UNROLL
    for (int first = begin + 4 * thread_index(); first < end; first += 4 * kConsumers * kPieces) {
      const auto column_of = [=](int piece) { return first + 4 * kConsumers * piece; };
      Words<4> pieces[kPieces];
      consumer_.receive(
          operand_, consumer_.row(operand_, consumer_.token()), pieces,
          [=](int piece) { return column_of(piece) < end ? 4 * column_of(piece) : -1; }, true);
      MEGALOOM_NO_UNROLL
      for (int done = 0; done < kPieces && column_of(done) < end; done += kUnrolled) {
        if (history_ != nullptr) adjust(pieces[0], column_of(done));
        MEGALOOM_UNROLL
        for (int i = 0; i < 4 * kUnrolled; ++i) {
          const int column = column_of(done + i / 4) + i % 4;
          if (column < end) visit(as_float(pieces[i / 4].word[i % 4]), static_cast<u32>(column));
        }
        MEGALOOM_UNROLL
        for (int i = kUnrolled; i < kPieces; ++i) pieces[i - kUnrolled] = pieces[i];  // registers take no index
      }
    }
  }

  /// Warps take turns at `count` stretches, and all lanes of one call `visit(number, piece)` together. Unrolled,
  /// it may also visit numbers past those, as empty pieces. It does not poll.
  template <int kWidth, bool kUnrolled, class StretchAt, class Visit>
  MEGALOOM_DEVICE void scan_stretches(int count, StretchAt stretch_at, Visit visit) const {
    constexpr int kPieces = kUnrolled ? 8 : 4;
    const char* const row = consumer_.row(operand_, consumer_.token());
    const int lane = thread_index() % 32;
    MEGALOOM_NO_UNROLL
    for (int first = thread_index() / 32; first < count; first += kPieces * kConsumerWarps) {
      const int end = least(count, first + kPieces * kConsumerWarps);
      int columns[kPieces];
      MEGALOOM_UNROLL
      for (int i = 0; i < kPieces; ++i) {
        const int number = first + i * kConsumerWarps;
        const int column = stretch_at(least(number, end - 1)).column_of(lane);
        columns[i] = number < end ? column : Stretch::kNoColumn;
      }
      Words<4> pieces[kPieces];
      Consumer::request(row, pieces, [&](int i) { return columns[i] < kWidth ? 4 * columns[i] : -1; });
      MEGALOOM_NO_UNROLL
      for (int turn = 0; turn < kPieces && history_ != nullptr; ++turn, rotate(pieces), rotate(columns)) {
        if (columns[0] < kWidth) adjust(pieces[0], columns[0]);
      }
      const auto piece_at = [&](int i) {
        Piece piece = {{}, columns[i]};
        MEGALOOM_UNROLL
        for (int j = 0; j < 4; ++j)
          piece.scores[j] = columns[i] + (kWidth % 4 == 0 ? 0 : j) < kWidth ? as_float(pieces[i].word[j]) : no_score();
        return piece;
      };
      if constexpr (kUnrolled) {
        MEGALOOM_UNROLL
        for (int i = 0; i < kPieces; ++i) {
          // Half of them at a time, with no branch between: two warps cannot hide each other's latencies.
          if (i == kPieces / 2 && first + i * kConsumerWarps >= end) break;
          visit(first + i * kConsumerWarps, piece_at(i));
        }
      } else {
        MEGALOOM_NO_UNROLL
        for (int number = first; number < end; number += kConsumerWarps, rotate(pieces), rotate(columns))
          visit(number, piece_at(0));
      }
    }
  }

 private:
  /// The drafts before this row count as output.
  [[nodiscard]] MEGALOOM_DEVICE u32 uses_of(u32 recorded) const {
    if constexpr (!kChecksDrafts) return recorded;
    u32 uses = recorded % TokenHistory::kFirstDraft;
    MEGALOOM_NO_UNROLL
    for (u32 drafts = recorded / TokenHistory::kFirstDraft & ((1U << earlier_drafts_) - 1); drafts != 0;
         drafts &= drafts - 1)
      uses += TokenHistory::kPerOutput;
    return uses;
  }

  /// In the order of transformers and vLLM: the bias, the repetition penalty, and then the other two.
  MEGALOOM_DEVICE void adjust(Words<4>& piece, int column) const {
    const Words<4> pairs[2] = {load_relaxed<4>(history_ + column), load_relaxed<4>(history_ + column + 2)};
    MEGALOOM_UNROLL
    for (int i = 0; i < 4; ++i) {
      float score = as_float(piece.word[i]) + as_float(pairs[i / 2].word[i % 2 * 2]);
      if (const u32 uses = uses_of(pairs[i / 2].word[i % 2 * 2 + 1]); uses != 0) {
        score *= score > 0 ? reciprocal(penalties_->repetition) : penalties_->repetition;
        const u32 outputs = uses / TokenHistory::kPerOutput;
        score -= penalties_->frequency * static_cast<float>(outputs) + (outputs > 0 ? penalties_->presence : 0);
      }
      piece.word[i] = as_bits(score);
    }
  }

  Consumer& consumer_;
  int operand_;
  const TokenHistory* history_;
  const Penalties* penalties_;
  int earlier_drafts_;
};

}  // namespace megaloom::device
