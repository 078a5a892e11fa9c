#pragma once

// A task adds up one block of a token's parts, in order, and then the residual. Each of its steps then normalizes the
// sum, or applies a formula, or both. A thread takes 8 values of each run.

#include "codegen/device/tiles/parts/formula.cuh"
#include "codegen/device/tiles/parts/norm.cuh"

namespace megaloom::device {

template <class Config>
class Combine {
 public:
  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const int token = consumer.template team_token<Config::kTeams>();
    const int first = token < 0 ? kWidth : consumer.at(1) * Config::kBlock + 8 * thread_index() % kRun;
    const auto offset_of = offsets(first);
    // Whatever else a task reads is requested before the parts, so that all loads travel together.
    Words<4> gains[kRuns] = {};
    if constexpr (Config::kNorm) load_gains(consumer.row(kGain), first, gains);
    float sums[kRuns][8] = {};
    const auto add = [&] { add_up(consumer, token, first, sums); };
    if constexpr (Config::kSteps == 0) {
      add();
    } else if constexpr (Config::kSteps == 1) {
      step<typename Config::Step0>(consumer, first, sums, add);
    } else {
      step<typename Config::Step1>(consumer, first, sums,
                                   [&] { step<typename Config::Step0>(consumer, first, sums, add); });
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

  template <class Step, class Earlier>
  static MEGALOOM_DEVICE void step(Consumer& consumer, int first, float (&sums)[kRuns][8], Earlier earlier) {
    static_assert(kRuns <= 4 && Config::kTeams == 1);
    const auto request = [&](int run) { return Formula<Step>(consumer, first + run * kRun, run < kRuns); };
    Formula<Step> formulas[4] = {request(0), request(1), request(2), request(3)};
    Words<4> gains[kRuns] = {};
    if constexpr (Step::kGain >= 0) load_gains(consumer.row(Step::kGain), first, gains);
    earlier();
    if constexpr (Step::kGain >= 0) {
      float squares = 0;
      MEGALOOM_UNROLL
      for (int i = 0; i < kRuns * 8; ++i) squares += sums[i / 8][i % 8] * sums[i / 8][i % 8];
      const float scale = norm_scale(squares, Config::kWidth, Step::kEpsilon);
      sync_consumers();  // the next norm takes the same scratch
      MEGALOOM_UNROLL
      for (int i = 0; i < kRuns * 8; ++i) sums[i / 8][i % 8] *= scale * gain_at<Step>(gains[i / 8], i % 8);
    }
    MEGALOOM_UNROLL
    for (int run = 0; run < kRuns; ++run) formulas[run].evaluate(consumer, sums[run], true);
  }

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
