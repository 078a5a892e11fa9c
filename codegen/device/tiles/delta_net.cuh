#pragma once

// A task takes one head through all of a sequence's rows of the step. The loader streams its state like a weight, so
// that lies in registers before the inputs arrive. A token's result needs only the old state, and leaves first: the new
// one is computed and stored during the next hop.

#include "codegen/device/tiles/parts/delta_blocks.cuh"

namespace megaloom::device {

template <class Config>
class DeltaNet {
 public:
  static MEGALOOM_DEVICE void load(Loader& loader) {
    if constexpr (Config::kIsListed) loader.await_inputs();
    for_each_head(loader, [&](const Head& head) {
      if (!head.has_past()) return;
      const u32 copy = head.copies(loader).read;
      prefetch_l2(head.history(loader, copy, 0), 2 * (kTaps - 1) * Head::kChannels);
      MEGALOOM_NO_UNROLL
      for (int part = 0; !Config::kIsListed && part < 3; ++part)
        prefetch_l2(head.filter(loader, part), 2 * kTaps * Head::width(part));
      State::stream(loader, head.state(loader, copy));
    });
  }

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    for_each_head(consumer, [&](const Head& head) {
      if (head.place.position != kPadding) return take(consumer, head);
      if (2 * thread_index() < kValueDim)
        store_relaxed<1>(head.values(consumer, Head::kOutput, 0) + 4 * thread_index(), {});
    });
  }

 private:
  using Head = DeltaHead<Config>;
  using State = DeltaState<Config>;

  static constexpr int kKeyDim = Head::kKeyDim;
  static constexpr int kValueDim = Head::kValueDim;
  static constexpr int kTaps = Head::kTaps;
  static constexpr int kSteps = State::kSteps;
  static constexpr int kPartThreads = kConsumers / 4;
  static constexpr bool kHasBlocks = Config::kIsListed && Config::kHasPrompts;

  struct Scratch {
    alignas(16) float mixed[Head::kChannels];
    float results[kValueDim];
    float squares[kConsumerWarps];
  };

  template <class Visit>
  static MEGALOOM_DEVICE void for_each_head(const TaskView& task, Visit visit) {
    if constexpr (Config::kIsListed) {
      const auto* list = reinterpret_cast<const int*>(task.row(Head::kChunks));
      const int chunks = least(list[0], task.tokens());
      MEGALOOM_NO_UNROLL
      for (int item = task.at(0); item < chunks * Config::kHeads; item += task.argument()) {
        const int chunk = item / Config::kHeads;
        const int first = list[1 + chunk];
        const int end = chunk + 1 < chunks ? list[2 + chunk] : task.tokens();
        visit(Head{item % Config::kHeads, first, end - first, task.place(first)});
      }
    } else {
      const auto follows = [&](int token) {
        return Config::kHasPrompts && token > 0 && token < task.tokens() &&
               task.place(token).follows(task.place(token - 1));
      };
      const int first = task.at(0);
      if (follows(first)) return;
      int end = first + 1;
      while (follows(end)) ++end;
      visit(Head{task.at(1), first, end - first, task.place(first)});
    }
  }

  /// A thread's two channels of the query, the key or the value, with their last inputs; or of the gate.
  struct Pair {
    MEGALOOM_DEVICE Pair(const Consumer& consumer, const Head& head, u32 copy)
        : part(thread_index() / kPartThreads), column(2 * (thread_index() % kPartThreads) % Head::width(part)) {
      if (is_gate()) {
        weights.word[0] = load_constant<1>(consumer.row(Head::kGain) + 2 * column).word[0];
        return;
      }
      MEGALOOM_UNROLL
      for (int i = 0; i < kTaps; ++i) {
        weights.word[i] = load_constant<1>(head.filter(consumer, part) + 2 * kTaps * column + 4 * i).word[0];
        if (i > 0 && head.has_past()) window[i] = load_relaxed<1>(head.history(consumer, copy, i - 1) + 2 * channel());
      }
    }

    [[nodiscard]] MEGALOOM_DEVICE bool is_gate() const { return part == 3; }
    /// Where a head is narrow, other threads have the same channels.
    [[nodiscard]] MEGALOOM_DEVICE bool is_owner() const { return column == 2 * (thread_index() % kPartThreads); }
    [[nodiscard]] MEGALOOM_DEVICE int channel() const { return part * kKeyDim + column; }
    [[nodiscard]] MEGALOOM_DEVICE const char* source(const Consumer& consumer, const Head& head, int token) const {
      return head.input(consumer, part, token) + 2 * column;
    }

    MEGALOOM_DEVICE void push(Words<1> input) {
      MEGALOOM_UNROLL
      for (int i = 0; i < kTaps; ++i) window[i] = i + 1 < kTaps ? window[(i + 1) % kTaps] : input;
    }
    [[nodiscard]] MEGALOOM_DEVICE float convolved(int which) const {
      float sum = 0;
      MEGALOOM_UNROLL
      for (int i = 0; i < kTaps; ++i) sum += bf16_at(weights, which * kTaps + i) * bf16_at(window[i], which);
      return silu(sum);
    }
    MEGALOOM_DEVICE void store(const Consumer& consumer, const Head& head, u32 copy) const {
      if (is_gate() || !is_owner()) return;
      MEGALOOM_UNROLL
      for (int i = 1; i < kTaps; ++i)
        *reinterpret_cast<Words<1>*>(head.history(consumer, copy, i - 1) + 2 * channel()) = window[i];
    }

    int part;
    int column;
    Words<4> weights = {};  ///< the filters, or the norm's gains
    Words<1> window[kTaps] = {};
  };

  static MEGALOOM_DEVICE void take(Consumer& consumer, const Head& head) {
    const StateCopies copies = head.copies(consumer);
    State state;
    if (kHasBlocks && head.tokens > 1) {
      if (head.has_past()) state.take(consumer);
      sync_consumers();  // the last head has left the scratch
      if constexpr (kHasBlocks) DeltaBlocks<Config>::run(consumer, head, copies.read, state);
      Pair pair(consumer, head, copies.read);
      MEGALOOM_NO_UNROLL
      for (int token = greatest(head.tokens - (kTaps - 1), 0); token < head.tokens; ++token)
        pair.push(load_relaxed<1>(pair.source(consumer, head, token)));
      sync_consumers();
      pair.store(consumer, head, copies.written);
    } else {
      Pair pair(consumer, head, copies.read);
      const typename Head::Decay decay(consumer, head);
      if (head.has_past()) state.take(consumer);
      MEGALOOM_NO_UNROLL
      for (int token = 0; token < head.tokens; ++token) recur(consumer, head, token, decay, pair, state);
      pair.store(consumer, head, copies.written);
    }
    state.store(head.state(consumer, copies.written));
  }

  /// One token, in float32.
  static MEGALOOM_DEVICE void recur(Consumer& consumer, const Head& head, int token,
                                    const typename Head::Decay& decay_of, Pair& pair, State& state) {
    auto& memory = scratch<Scratch>();
    // Three words of as many operands, which are polled together.
    const char* const sources[3] = {pair.source(consumer, head, token), head.word_of(consumer, Head::kRate, token),
                                    head.word_of(consumer, Head::kDecay, token)};
    Words<1> inputs[3];
    const auto request = [&] {
      MEGALOOM_UNROLL
      for (int i = 0; i < 3; ++i) inputs[i] = load_relaxed<1>(sources[i]);
    };
    const auto is_pending = [&] {
      return largest_of(inputs[0].word[0], inputs[1].word[0], inputs[2].word[0]) == kPoison;
    };
    const int own = Head::kQuery + pair.part;
    request();
    consumer.collect(consumer.is_polled(own) ? own : (consumer.is_polled(Head::kRate) ? Head::kRate : Head::kDecay),
                     token > 0, is_pending, request);
    pair.push(inputs[0]);
    if (!pair.is_gate() && pair.is_owner())
      *reinterpret_cast<Words<2>*>(&memory.mixed[pair.channel()]) = {as_bits(pair.convolved(0)),
                                                                     as_bits(pair.convolved(1))};
    const float rate = functions::sigmoid(head.value_in(inputs[1]));
    const float decay = power_of_two(decay_of(head.value_in(inputs[2])));
    sync_consumers();

    // Queries and keys are not yet unit vectors. Their lengths are taken out of the products.
    const int thread = thread_index();
    float keys[kSteps][4];
    float reads[2] = {};
    float recalls[2] = {};
    float query_squares = 0;
    float key_squares = 0;
    float overlap = 0;
    MEGALOOM_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      const auto* vectors = reinterpret_cast<const Words<4>*>(memory.mixed) + 4 * step + thread % 4;
      const Words<4> query_words = vectors[0];
      const Words<4> key_words = vectors[kKeyDim / 4];
      MEGALOOM_UNROLL
      for (int i = 0; i < 4; ++i) {
        const float query = as_float(query_words.word[i]);
        const float key = keys[step][i] = as_float(key_words.word[i]);
        query_squares += query * query;
        key_squares += key * key;
        overlap += query * key;
        MEGALOOM_UNROLL
        for (int half = 0; half < 2; ++half) {
          reads[half] += state.at(step, half, i) * query;
          recalls[half] += state.at(step, half, i) * key;
        }
      }
    }
    const float query_scale = reciprocal_root((lane_sum<4>(query_squares) + Config::kUnitEpsilon) * kKeyDim);
    const float key_scale = reciprocal_root(lane_sum<4>(key_squares) + Config::kUnitEpsilon);
    overlap = lane_sum<4>(overlap);
    float changes[2] = {};
    float squares = 0;
    MEGALOOM_UNROLL
    for (int half = 0; half < 2; ++half) {
      if (!State::has_rows(thread)) continue;
      const int row = State::row(thread, half);
      changes[half] =
          rate * key_scale * (memory.mixed[2 * kKeyDim + row] - decay * key_scale * lane_sum<4>(recalls[half]));
      const float result = query_scale * (decay * lane_sum<4>(reads[half]) + overlap * changes[half]);
      if (thread % 4 == 0) memory.results[row] = result;
      squares += result * result;
    }
    squares = lane_sum<32, 4>(squares);
    if (thread % 32 == 0) memory.squares[thread / 32] = squares;
    sync_consumers();

    if (pair.is_gate() && pair.is_owner()) finish(head.values(consumer, Head::kOutput, token), pair);
    MEGALOOM_UNROLL
    for (int i = 0; i < 8 * kSteps; ++i) {
      float& sum = state.at(i / 8, i % 2, i % 8 / 2);
      sum = decay * sum + changes[i % 2] * keys[i / 8][i % 8 / 2];
    }
  }

  static MEGALOOM_DEVICE void finish(char* output, const Pair& gates) {
    const auto& memory = scratch<Scratch>();
    float squares = 0;
    MEGALOOM_UNROLL
    for (const float part : memory.squares) squares += part;
    const float scale = reciprocal_root(squares * (1.0F / kValueDim) + Config::kEpsilon);
    const auto gated = [&](int i) {
      return memory.results[gates.column + i] * scale * bf16_at(gates.weights, i) *
             silu(bf16_at(gates.window[kTaps - 1], i));
    };
    store_relaxed<1>(output + 2 * gates.column, {pack_bf16(gated(0), gated(1))});
  }
};

}  // namespace megaloom::device
