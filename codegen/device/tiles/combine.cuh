#pragma once

// A task adds up one block of a token's parts, in order, and then the residual. Each of its steps then normalizes the
// sum, or applies a formula, or both. A thread takes 8 values of each run.

#include "codegen/device/runtime/loader.cuh"
#include "codegen/device/tiles/parts/formula.cuh"
#include "codegen/device/tiles/parts/norm.cuh"

namespace megaloom::device {

template <class Config>
class Combine {
 public:
  /// The second step asks for its weights late, so they should be in L2: its gain, and any single value.
  static MEGALOOM_DEVICE void load(Loader& loader)
    requires(Config::kSteps == 2)
  {
    using Second = typename Config::Step1;
    if constexpr (Second::kGain >= 0) prefetch_l2(loader.row(Second::kGain), 2 * kWidth);
    MEGALOOM_UNROLL
    for (int operand = 0; operand < Second::kOperands; ++operand) {
      if (operand != Second::kOwnResult) prefetch_l2(loader.row(Second::kFirstOperand + operand), 16);
    }
  }

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const int token = consumer.template team_token<Config::kTeams>();
    const int first = token < 0 ? kWidth : consumer.at(1) * Config::kBlock + 8 * thread_index() % kRun;
    const auto offset_of = offsets(first);
    // What else a task reads is requested before the parts, so that all loads travel together.
    Words<4> gains[kRuns] = {};
    if constexpr (Config::kNorm) load_gains(consumer.row(kGain), first, gains);
    float sums[kRuns][8] = {};
    if constexpr (Config::kSteps == 0) {
      add_up(consumer, token, first, sums);
    } else {
      Step<typename Config::Step0> step(consumer, first);
      add_up(consumer, token, first, sums);
      if constexpr (Config::kSteps == 1) {
        step.apply(consumer, sums);
      } else {
        Step<typename Config::Step1> second(consumer, first);  // in the registers that the parts have left
        step.apply(consumer, sums);
        second.apply(consumer, sums);
      }
    }

    Words<4> rows[kRuns] = {};
    float squares = 0;
    MEGALOOM_UNROLL
    for (int run = 0; run < kRuns; ++run) {
      if (offset_of(run) < 0) continue;
      MEGALOOM_UNROLL
      for (int i = 0; i < 8; i += 2) rows[run].word[i / 2] = pack_bf16(sums[run][i], sums[run][i + 1]);
      store_relaxed(consumer.row(kOutput, token) + offset_of(run), rows[run]);
      squares += sum_of_squares(rows[run]);
    }
    if constexpr (Config::kNorm) {
      const float scale = norm_scale<Config::kTeams>(squares, Config::kWidth, Config::kEpsilon);
      MEGALOOM_UNROLL
      for (int run = 0; run < kRuns; ++run) {
        if (offset_of(run) < 0) continue;
        store_relaxed(consumer.row(kNormalized, token) + offset_of(run),
                      normalized<Config>(rows[run], scale, gains[run]));
      }
    }
  }

 private:
  enum Operands : unsigned char { kOutput, kParts, kResidual, kRoutes, kGain, kNormalized };

  static constexpr int kWidth = round_up(Config::kWidth, 8);
  static constexpr int kRun = 8 * kConsumers / Config::kTeams;
  static constexpr int kRuns = Config::kBlock / kRun;
  static constexpr int kPartsAtOnce = least(Config::kParts, 16 / kRuns);

  static MEGALOOM_DEVICE auto offsets(int first) {
    return [=](int run) { return first + run * kRun < kWidth ? 2 * (first + run * kRun) : -1; };
  }

  static MEGALOOM_DEVICE void load_gains(const char* row, int first, Words<4> (&gains)[kRuns]) {
    MEGALOOM_UNROLL
    for (int run = 0; run < kRuns; ++run) {
      if (const int offset = offsets(first)(run); offset >= 0) gains[run] = load_constant<4>(row + offset);
    }
  }

  static MEGALOOM_DEVICE void add_up(Consumer& consumer, int token, int first, float (&sums)[kRuns][8]) {
    const auto offset_of = offsets(first);
    Words<4> residuals[kRuns];
    if constexpr (Config::kResidual) Consumer::request(consumer.row(kResidual, token), residuals, offset_of);
    MEGALOOM_NO_UNROLL
    for (int part = 0; part < Config::kParts; part += kPartsAtOnce)
      add_parts(consumer, greatest(token, 0), part, offset_of, sums);
    if constexpr (Config::kResidual) {
      consumer.collect(kResidual, consumer.row(kResidual, token), residuals, offset_of, true);
      MEGALOOM_UNROLL
      for (int i = 0; i < kRuns * 8; ++i) sums[i / 8][i % 8] += bf16_at(residuals[i / 8], i % 8);
    }
  }

  /// Making one requests all that it reads.
  template <class Own>
  class Step {
   public:
    static_assert(kRuns <= 4 && Config::kTeams == 1);

    MEGALOOM_DEVICE Step(const Consumer& consumer, int first)
        : formulas_{{consumer, first},
                    {consumer, first + kRun, kRuns > 1},
                    {consumer, first + 2 * kRun, kRuns > 2},
                    {consumer, first + 3 * kRun, kRuns > 3}} {
      if constexpr (Own::kGain >= 0) load_gains(consumer.row(Own::kGain), first, gains_);
    }

    MEGALOOM_DEVICE void apply(Consumer& consumer, float (&sums)[kRuns][8]) {
      if constexpr (Own::kGain >= 0) {
        float squares = 0;
        MEGALOOM_UNROLL
        for (int i = 0; i < kRuns * 8; ++i) squares += sums[i / 8][i % 8] * sums[i / 8][i % 8];
        const float scale = norm_scale(squares, Config::kWidth, Own::kEpsilon);
        sync_consumers();  // the next norm takes the same scratch
        MEGALOOM_UNROLL
        for (int i = 0; i < kRuns * 8; ++i) sums[i / 8][i % 8] *= scale * gain_at<Own>(gains_[i / 8], i % 8);
      }
      MEGALOOM_UNROLL
      for (int run = 0; run < kRuns; ++run) formulas_[run].evaluate(consumer, sums[run], true);
    }

   private:
    Formula<Own> formulas_[4];
    Words<4> gains_[kRuns] = {};
  };

  template <class Offset>
  static MEGALOOM_DEVICE void add_parts(Consumer& consumer, int token, int first, Offset offset_of,
                                        float (&sums)[kRuns][8]) {
    float weights[kPartsAtOnce];
    MEGALOOM_UNROLL
    for (int part = 0; part < kPartsAtOnce; ++part) {
      const auto* routes = reinterpret_cast<const float*>(consumer.row(kRoutes, token));
      weights[part] =
          Config::kWeighted ? routes[round_up(Config::kParts, 8) + least(first + part, Config::kParts - 1)] : 1;
    }
    Words<4> pieces[kPartsAtOnce * kRuns];
    consumer.receive(kParts, consumer.row(kParts, token), pieces, [=](int piece) {
      const int part = first + piece / kRuns;
      return part < Config::kParts && offset_of(piece % kRuns) >= 0 ? 2 * part * kWidth + offset_of(piece % kRuns) : -1;
    });
    MEGALOOM_UNROLL
    for (int i = 0; i < kPartsAtOnce * kRuns * 8; ++i)
      sums[i / 8 % kRuns][i % 8] += weights[i / 8 / kRuns] * bf16_at(pieces[i / 8], i % 8);
  }
};

}  // namespace megaloom::device
