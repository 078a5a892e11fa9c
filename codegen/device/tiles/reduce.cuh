#pragma once

// A task takes some runs of one token. First a few lanes, or the whole block, summarize each run. Then every thread
// makes whole vectors of the result from those summaries, so runs may begin anywhere. Where a row is one short run,
// teams of warps take several tokens side by side.

#include "codegen/device/tiles/parts/formula.cuh"

namespace megaloom::device {

template <class Config>
class Reduce {
 public:
  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const int token = consumer.template team_token<Config::kTeams>();
    const int thread = thread_index() % kThreads;
    const int first_run = consumer.at(1) * Config::kRuns;
    const int end_run = token < 0 ? 0 : least(first_run + Config::kRuns, Prologue::kWidth / kLength);
    const int end = end_run * kResults;
    int column = first_run * kResults + 8 * thread;
    // Requested now, so that the second stage need not wait.
    Formula<Prologue> again(consumer, token, column, kRereads && column < end);
    Formula<Epilogue> epilogue(consumer, token, column, column < end);

    Summary* const of_run = scratch<Scratch>().of_run[thread_index() / kThreads];
    float values[8] = {};
    MEGALOOM_NO_UNROLL
    for (int round = 0; round < Config::kRuns; round += kThreads / kLanes) {
      const int run = first_run + round + thread / kLanes;
      const Summary own = run < end_run ? summarize(consumer, token, run, values, round > 0) : Summary();
      const Summary summary = join_lanes(own);
      if (thread % kLanes == 0 && run < end_run) of_run[run - first_run] = summary;
    }
    sync_consumers();

    MEGALOOM_NO_UNROLL
    while (column < end) {
      if constexpr (kRereads) again.evaluate(consumer, values, true);
      MEGALOOM_UNROLL
      for (int i = 0; i < 8; ++i) {
        const int run = Config::kRuns == 1 ? 0 : least(column + i, end - 1) / kResults - first_run;
        values[i] = of_run[run].result(values[i]);
      }
      epilogue.evaluate(consumer, values, true);
      store_vector<Config::kFloatOutput>(consumer.row(kOutput, token), column, values);
      if constexpr (kIsOneTurn) break;
      column += 8 * kThreads;
      again = Formula<Prologue>(consumer, token, column, kRereads && column < end);
      epilogue = Formula<Epilogue>(consumer, token, column, column < end);
    }
  }

 private:
  enum Operands : unsigned char { kOutput };
  enum Kind : unsigned char { kSum, kMean, kMax, kMin, kSoftmax, kLogSoftmax, kLayerNorm };
  using Prologue = typename Config::Prologue;
  using Epilogue = typename Config::Epilogue;

  static constexpr auto kKind = static_cast<Kind>(Config::kKind);
  static constexpr bool kNormalizes = kKind >= kSoftmax;
  static constexpr int kLength = Config::kLength;
  static constexpr int kResults = kNormalizes ? kLength : 1;
  static constexpr int kLanes = Config::kLanes;
  static constexpr int kThreads = kConsumers / Config::kTeams;
  static constexpr bool kIsOneTurn = Config::kRuns * kResults <= 8 * kThreads;
  /// Unless each thread's vector of the result is the one that it summarized.
  static constexpr bool kRereads =
      kNormalizes &&
      !(kIsOneTurn && kLength % 8 == 0 && (kLength == 8 * kLanes || (Config::kRuns == 1 && kLength < 8 * kLanes)));
  static constexpr float kLowest = -3.40282347e38F;

  /// What is known of some values.
  struct Summary {
    float count = 0;
    float level = 0;   ///< their sum, their extreme, or for a layer norm their mean
    float spread = 0;  ///< the sum of exp(value - level), or of the squared deviations

    static MEGALOOM_DEVICE Summary of(float value) {
      // Two minus infinities have no difference, so the level stays finite. NaN and plus infinity make the sum NaN.
      if constexpr (kKind == kSoftmax || kKind == kLogSoftmax)
        return {1, maximum(value, kLowest), value < kLowest ? 0 : 1 + 0 * value};
      return {1, value, 0};
    }

    MEGALOOM_DEVICE void add(const Summary& other) {
      if (other.count == 0) return;
      if (count == 0) {
        *this = other;
        return;
      }
      count += other.count;
      if constexpr (kKind == kSum || kKind == kMean) {
        level += other.level;
      } else if constexpr (kKind == kMax) {
        level = functions::maximum(level, other.level);
      } else if constexpr (kKind == kMin) {
        level = functions::minimum(level, other.level);
      } else if constexpr (kKind == kLayerNorm) {
        const float step = other.level - level;
        const float share = other.count * reciprocal(count);
        level += step * share;
        spread += other.spread + step * step * share * (count - other.count);
      } else {
        const float largest = maximum(level, other.level);
        spread = spread * functions::exp(level - largest) + other.spread * functions::exp(other.level - largest);
        level = largest;
      }
    }

    [[nodiscard]] MEGALOOM_DEVICE float result(float value) const {
      if constexpr (kKind == kMean) return level * (1.0F / kLength);
      // Fused with a multiplication in the prologue, the subtraction would leave a huge mask's rounding error.
      const float below = value == level ? 0 : value - level;
      if constexpr (kKind == kSoftmax) return functions::exp(below) * reciprocal(spread);
      if constexpr (kKind == kLogSoftmax) return below - logarithm(spread);
      if constexpr (kKind == kLayerNorm)
        return (value - level) * reciprocal_root(spread * (1.0F / kLength) + Config::kEpsilon);
      return level;
    }
  };

  struct Scratch {
    Summary of_warp[kConsumerWarps];
    Summary of_run[Config::kTeams][Config::kRuns];
  };

  /// Leaves the last vector that it read in `values`.
  static MEGALOOM_DEVICE Summary summarize(Consumer& consumer, int token, int run, float (&values)[8], bool under_way) {
    const int begin = run * kLength;
    Summary summary;
    MEGALOOM_NO_UNROLL
    for (int column = begin / 8 * 8 + 8 * (thread_index() % kLanes); column < begin + kLength; column += 8 * kLanes) {
      Formula<Prologue>(consumer, token, column, true).evaluate(consumer, values, under_way || summary.count > 0);
      Summary parts[8];
      MEGALOOM_UNROLL
      for (int i = 0; i < 8; ++i) {
        if (kLength % 8 == 0 || (column + i >= begin && column + i < begin + kLength))
          parts[i] = Summary::of(values[i]);
      }
      // In pairs, which are independent and whose counts are constants.
      MEGALOOM_UNROLL
      for (int gap = 1; gap < 8; gap *= 2) {
        MEGALOOM_UNROLL
        for (int i = 0; i < 8; i += 2 * gap) parts[i].add(parts[i + gap]);
      }
      summary.add(parts[0]);
      if constexpr (kLength % 8 == 0 && kLength <= 8 * kLanes) break;
    }
    return summary;
  }

  /// The first lane of each run gets its whole summary.
  static MEGALOOM_DEVICE Summary join_lanes(Summary summary) {
    MEGALOOM_UNROLL
    for (int lanes = 1; lanes < least(kLanes, 32); lanes *= 2) {
      const auto of_other = [=](float value) { return as_float(shuffle_xor(as_bits(value), lanes)); };
      summary.add({of_other(summary.count), of_other(summary.level), of_other(summary.spread)});
    }
    if constexpr (kLanes > 32) {
      auto& of_warp = scratch<Scratch>().of_warp;
      if (thread_index() % 32 == 0) of_warp[thread_index() / 32] = summary;
      sync_consumers();
      constexpr int kWarps = least(ceil_div(kLength + (kLength % 8 == 0 ? 0 : 7), 8 * 32), kLanes / 32);  // with values
      for (int warp = 1; warp < kWarps && thread_index() % kLanes == 0; ++warp)
        summary.add(of_warp[thread_index() / 32 + warp]);
      if constexpr (Config::kRuns > 1) sync_consumers();
    }
    return summary;
  }
};

}  // namespace megaloom::device
