#pragma once

// The delta rule for a prompt, 16 tokens at a time on the tensor cores. With S the state before a block, and g(t) the
// decay from there to its token t, that token adds change(t) key(t)^T to the state, where
//   change(t) = rate(t) (value(t) - g(t) S key(t) - sum over s < t of g(t) / g(s) (key(s) . key(t)) change(s)).
// That is a triangular system. Each row of S has its own, so the warps share only the keys and their products.

#include "codegen/device/tiles/parts/delta_state.cuh"
#include "codegen/device/tiles/parts/transpose.cuh"

namespace megaloom::device {

template <class Config>
class DeltaBlocks {
 public:
  using Head = DeltaHead<Config>;
  using State = DeltaState<Config>;

  /// It reads the history, and leaves that as it was.
  static MEGALOOM_DEVICE void run(const Consumer& consumer, const Head& head, u32 copy, State& state) {
    const typename Head::Decay decay(consumer, head);
    Inputs inputs(consumer, head, copy, 0);
    MEGALOOM_NO_UNROLL
    for (int first = 0; first < head.tokens; first += kBlock) {
      prepare(consumer, head, inputs, decay, head.tokens - first);
      const Words<4> gates = inputs.gates;
      sync_consumers();
      if (thread_index() < 4 * 32) relate_tokens();
      advance(state);
      inputs = Inputs(consumer, head, copy, first + kBlock);
      sync_consumers();
      finish(consumer, head, first, gates);
    }
  }

 private:
  static constexpr int kBlock = 16;
  static constexpr int kTaps = Config::kTaps;
  static constexpr int kSteps = State::kSteps;

  struct Scratch {
    alignas(16) char vectors[2][kBlock][2 * Head::kKeyDim + 32];  ///< the queries and the keys, by `row_of`
    alignas(16) float values[kBlock][Head::kValueDim + 4];        ///< and then the results
    alignas(16) float overlaps[kBlock][kBlock];                   ///< [s][t]: of change(s) in change(t)
    alignas(16) u32 scores[kBlock][kBlock / 2];                   ///< [t][s]: of change(s) in the result of t
    alignas(16) float decays[kBlock];                             ///< the logarithms of g
    float rates[kBlock];
  };
  static MEGALOOM_DEVICE Scratch& memory() { return scratch<Scratch>(); }

  // The order of tokens is free too. Among the columns of two mma, a lane has four adjacent ones.
  static MEGALOOM_DEVICE int token_of(int half, int column) { return column / 2 * 4 + 2 * half + column % 2; }
  static MEGALOOM_DEVICE int row_of(int token) { return token % 4 / 2 * 8 + token / 4 * 2 + token % 2; }

  /// The B operand of 8 tokens' queries or keys.
  static MEGALOOM_DEVICE Words<2> operand(int part, int half, int step, int lane) {
    return *reinterpret_cast<const Words<2>*>(&memory().vectors[part][8 * half + lane / 4][32 * step + 8 * (lane % 4)]);
  }
  /// Two accumulators side by side, as an A operand.
  static MEGALOOM_DEVICE Words<4> packed(const float (&sums)[2][4]) {
    return {pack_bf16(sums[0][0], sums[0][1]), pack_bf16(sums[0][2], sums[0][3]), pack_bf16(sums[1][0], sums[1][1]),
            pack_bf16(sums[1][2], sums[1][3])};
  }
  static MEGALOOM_DEVICE Words<4> vector_at(const char* row, int vector) {
    return reinterpret_cast<const Words<4>*>(row)[vector];
  }

  /// Sixteen threads to a token, and each has 8 channels of every part. Tokens past the end repeat the last.
  struct Inputs {
    MEGALOOM_DEVICE Inputs(const Consumer& consumer, const Head& head, u32 copy, int first) {
      const int lane = thread_index() % kBlock;
      const int token = least(first + thread_index() / kBlock, head.tokens - 1);
      MEGALOOM_UNROLL
      for (int i = 0; i < 3 * kTaps; ++i) {
        const int part = i / kTaps;
        const int source = token - (kTaps - 1) + i % kTaps;
        const char* row = source >= 0 ? head.input(consumer, part, source)
                                      : head.history(consumer, copy, kTaps - 1 + source) + 2 * part * Head::kKeyDim;
        if (8 * lane < Head::width(part) && (source >= 0 || head.has_past()))
          windows[part][i % kTaps] = vector_at(row, lane);
      }
      if (8 * lane < Head::kValueDim) gates = vector_at(head.values(consumer, Head::kGate, token), lane);
      rate = load_relaxed<1>(head.word_of(consumer, Head::kRate, token));
      decay = load_relaxed<1>(head.word_of(consumer, Head::kDecay, least(first + lane, head.tokens - 1)));
    }

    Words<4> windows[3][kTaps] = {};
    Words<4> gates = {};
    Words<1> rate;
    Words<1> decay;  ///< of the lane's token, to add up those before the thread's
  };

  /// Past the first `tokens`, a token neither decays nor changes anything.
  static MEGALOOM_DEVICE void prepare(const Consumer& consumer, const Head& head, const Inputs& inputs,
                                      const typename Head::Decay& decay, int tokens) {
    const int lane = thread_index() % kBlock;
    const int token = thread_index() / kBlock;
    MEGALOOM_UNROLL
    for (int part = 0; part < 3; ++part) {
      const bool exists = 8 * lane < Head::width(part);
      float mixed[8] = {};
      MEGALOOM_UNROLL
      for (int piece = 0; piece < kTaps; ++piece) {
        const Words<4> weights =
            load_constant<4>(head.filter(consumer, part) + 16 * (exists ? lane * kTaps + piece : 0));
        MEGALOOM_UNROLL
        for (int i = 8 * piece; i < 8 * piece + 8; ++i)
          mixed[i / kTaps] += bf16_at(weights, i % 8) * bf16_at(inputs.windows[part][i % kTaps], i / kTaps);
      }
      float squares = 0;
      MEGALOOM_UNROLL
      for (float& value : mixed) {
        value = silu(value);
        squares += value * value;
      }
      if (part == 2) {
        MEGALOOM_UNROLL
        for (int i = 0; i < 8; ++i) {
          if (exists) memory().values[token][8 * lane + i] = mixed[i];
        }
        continue;
      }
      const float scale =
          reciprocal_root((lane_sum<kBlock>(squares) + Config::kUnitEpsilon) * (part == 0 ? Head::kKeyDim : 1));
      Words<4> unit;
      MEGALOOM_UNROLL
      for (int i = 0; i < 4; ++i) unit.word[i] = pack_bf16(mixed[2 * i] * scale, mixed[2 * i + 1] * scale);
      if (exists) reinterpret_cast<Words<4>*>(memory().vectors[part][row_of(token)])[lane] = unit;
    }
    const float decays = lane_sum<kBlock>(lane <= token && lane < tokens ? decay(head.value_in(inputs.decay)) : 0);
    if (lane != 0) return;
    memory().decays[token] = decays;
    memory().rates[token] = token < tokens ? functions::sigmoid(head.value_in(inputs.rate)) : 0;
  }

  /// Two warps multiply the queries by the keys, and two the keys by themselves.
  static MEGALOOM_DEVICE void relate_tokens() {
    const int lane = thread_index() % 32;
    const int part = thread_index() / 64;
    const int half = thread_index() / 32 % 2;
    float products[4] = {};
    MEGALOOM_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      const Words<2> upper = operand(part, 0, step, lane);
      const Words<2> lower = operand(part, 1, step, lane);
      const Words<2> keys = operand(1, half, step, lane);
      mma(products, {upper.word[0], lower.word[0], upper.word[1], lower.word[1]}, keys.word[0], keys.word[1]);
    }
    const int first = token_of(half, 2 * (lane % 4));
    MEGALOOM_UNROLL
    for (int row = 0; row < 2; ++row) {
      const int token = token_of(row, lane / 4);
      float pair[2];
      MEGALOOM_UNROLL
      for (int i = 0; i < 2; ++i) {
        const float since = power_of_two(memory().decays[token] - memory().decays[first + i]);
        pair[i] = first + i + part <= token ? products[2 * row + i] * since : 0;
        if (part == 1) memory().overlaps[first + i][token] = pair[i] * memory().rates[token];
      }
      if (part == 0) memory().scores[token][first / 2] = pack_bf16(pair[0], pair[1]);
    }
  }

  /// Takes the state through the block, and leaves each token's result in the place of its value.
  static MEGALOOM_DEVICE void advance(State& state) {
    const int thread = thread_index();
    const int lane = thread % 32;
    const auto own_token = [=](int i) { return 4 * (lane % 4) + i / 4 * 2 + i % 2; };
    const auto value_at = [=](int i) -> float& { return memory().values[own_token(i)][State::row(thread, i % 4 / 2)]; };
    float results[2][4] = {};
    float changes[2][4] = {};
    MEGALOOM_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      const Words<4> rows = packed(state.sums[step]);
      MEGALOOM_UNROLL
      for (int half = 0; half < 2; ++half) {
        const Words<2> queries = operand(0, half, step, lane);
        const Words<2> keys = operand(1, half, step, lane);
        mma(results[half], rows, queries.word[0], queries.word[1]);
        mma(changes[half], rows, keys.word[0], keys.word[1]);
      }
    }
    MEGALOOM_UNROLL
    for (int i = 0; i < 8; ++i) {
      const float decay = power_of_two(memory().decays[own_token(i)]);
      float& change = changes[i / 4][i % 4];
      change = State::has_rows(thread) ? memory().rates[own_token(i)] * (value_at(i) - decay * change) : 0;
      results[i / 4][i % 4] *= decay;
    }
    sync_consumers();
    substitute(changes, lane);

    MEGALOOM_UNROLL
    for (int half = 0; half < 2; ++half) {
      const auto scores = reinterpret_cast<const Words<2>*>(memory().scores[token_of(half, lane / 4)])[lane % 4];
      mma(results[half], packed(changes), scores.word[0], scores.word[1]);
    }
    const float to_end = memory().decays[kBlock - 1];
    MEGALOOM_UNROLL
    for (int i = 0; i < 8; ++i) {
      if (State::has_rows(thread)) value_at(i) = results[i / 4][i % 4];
      changes[i / 4][i % 4] *= power_of_two(to_end - memory().decays[own_token(i)]);
    }
    add_changes(state, power_of_two(to_end), packed(changes), lane);
  }

  /// Solves the system in float32, a token at a time. Four lanes have a row.
  static MEGALOOM_DEVICE void substitute(float (&changes)[2][4], int lane) {
    MEGALOOM_UNROLL
    for (int token = 0; token + 1 < kBlock; ++token) {
      const auto overlaps = reinterpret_cast<const Words<4>*>(memory().overlaps[token])[lane % 4];
      MEGALOOM_UNROLL
      for (int row = 0; row < 2; ++row) {
        const float known =
            as_float(shuffle_xor(as_bits(changes[token % 4 / 2][2 * row + token % 2]), lane % 4 ^ token / 4));
        MEGALOOM_UNROLL
        for (int i = 0; i < 4; ++i) changes[i / 2][2 * row + i % 2] -= as_float(overlaps.word[i]) * known;
      }
    }
  }

  static MEGALOOM_DEVICE void add_changes(State& state, float decay, Words<4> changes, int lane) {
    MEGALOOM_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      Words<2> by_token[2];
      MEGALOOM_UNROLL
      for (int half = 0; half < 2; ++half) {
        const Words<2> keys = operand(1, half, step, lane);
        by_token[half] = transposed(keys.word[0], keys.word[1], lane);
      }
      MEGALOOM_UNROLL
      for (int columns = 0; columns < 2; ++columns) {
        MEGALOOM_UNROLL
        for (float& sum : state.sums[step][columns]) sum *= decay;
        mma(state.sums[step][columns], changes, by_token[0].word[columns], by_token[1].word[columns]);
      }
    }
  }

  static MEGALOOM_DEVICE void finish(const Consumer& consumer, const Head& head, int first, Words<4> gates) {
    const int lane = thread_index() % kBlock;
    const int token = thread_index() / kBlock;
    const bool exists = 8 * lane < Head::kValueDim;
    float results[8];
    float squares = 0;
    MEGALOOM_UNROLL
    for (int i = 0; i < 8; ++i) {
      results[i] = exists ? memory().values[token][8 * lane + i] : 0;
      squares += results[i] * results[i];
    }
    const float scale = reciprocal_root(lane_sum<kBlock>(squares) * (1.0F / Head::kValueDim) + Config::kEpsilon);
    if (!exists || first + token >= head.tokens) return;
    const Words<4> gains = load_constant<4>(consumer.row(Head::kGain) + 16 * lane);
    const auto gated = [&](int i) { return results[i] * scale * bf16_at(gains, i) * silu(bf16_at(gates, i)); };
    Words<4> piece;
    MEGALOOM_UNROLL
    for (int i = 0; i < 4; ++i) piece.word[i] = pack_bf16(gated(2 * i), gated(2 * i + 1));
    store_relaxed(head.values(consumer, Head::kOutput, first + token) + 16 * lane, piece);
  }
};

}  // namespace megaloom::device
