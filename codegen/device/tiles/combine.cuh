#pragma once

// A task adds up one block of a token's parts, in order, and then the residual. A thread takes 8 values of each run.

#include "codegen/device/runtime/consumer.cuh"
#include "codegen/device/tiles/parts/norm.cuh"

namespace megaloom::device {

template <class Config>
class Combine {
 public:
  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const int token = consumer.template team_token<Config::kTeams>();
    const int first = token < 0 ? kWidth : consumer.at(1) * Config::kBlock + 8 * thread_index() % kRun;
    const auto offset_of = [=](int run) { return first + run * kRun < kWidth ? 2 * (first + run * kRun) : -1; };
    // These are requested first, so that all loads travel together.
    Words<4> gains[kRuns] = {};
    Words<4> rows[kRuns] = {};
    MEGALOOM_UNROLL
    for (int run = 0; run < kRuns; ++run) {
      if (offset_of(run) < 0) continue;
      if constexpr (Config::kNorm) gains[run] = load_constant<4>(consumer.row(kGain) + offset_of(run));
      if constexpr (Config::kResidual) rows[run] = load_relaxed<4>(consumer.row(kResidual, token) + offset_of(run));
    }
    float sums[kRuns][8] = {};
    MEGALOOM_NO_UNROLL
    for (int part = 0; part < Config::kParts; part += kPartsAtOnce)
      add_parts(consumer, greatest(token, 0), part, offset_of, sums);

    float squares = 0;
    MEGALOOM_UNROLL
    for (int run = 0; run < kRuns; ++run) {
      if (offset_of(run) < 0) continue;
      if constexpr (Config::kResidual) {
        rows[run] = consumer.settle(kResidual, consumer.row(kResidual, token) + offset_of(run), rows[run]);
      }
      MEGALOOM_UNROLL
      for (int i = 0; i < 8; i += 2) {
        rows[run].word[i / 2] =
            pack_bf16(sums[run][i] + bf16_at(rows[run], i), sums[run][i + 1] + bf16_at(rows[run], i + 1));
      }
      store_relaxed(consumer.row(kOutput, token) + offset_of(run), rows[run]);
      squares += sum_of_squares(rows[run]);
    }
    if constexpr (Config::kNorm) {
      const float scale = norm_scale<Config::kTeams>(squares, Config::kWidth, Config::kEpsilon);
      MEGALOOM_UNROLL
      for (int run = 0; run < kRuns; ++run) {
        if (offset_of(run) < 0) continue;
        store_relaxed(consumer.row(kNormalized, token) + offset_of(run), normalized(rows[run], scale, gains[run]));
      }
    }
  }

 private:
  enum Operands : unsigned char { kOutput, kParts, kResidual, kRoutes, kGain, kNormalized };

  static constexpr int kWidth = round_up(Config::kWidth, 8);
  static constexpr int kRun = 8 * kConsumers / Config::kTeams;
  static constexpr int kRuns = Config::kBlock / kRun;
  static constexpr int kPartsAtOnce = least(Config::kParts, 16 / kRuns);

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
