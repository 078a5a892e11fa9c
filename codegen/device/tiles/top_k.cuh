#pragma once

// A warp picks one token's experts, by a maximum over the warp for each. Lane i ends with the i-th best. If one task
// has all tokens, it can go on to group them.

#include "codegen/device/tiles/parts/functions.cuh"
#include "codegen/device/tiles/parts/group_table.cuh"

namespace megaloom::device {

template <class Config>
class TopK {
 public:
  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    if constexpr (Config::kGroups > 0) {
      route_and_group(consumer);
    } else {
      const int first = consumer.at(1) * consumer.argument();
      const int end = least(first + consumer.argument(), consumer.tokens());
      MEGALOOM_NO_UNROLL
      for (int token = first + thread_index() / 32; token < end; token += kConsumerWarps) route(consumer, token);
    }
  }

 private:
  enum Operands : unsigned char { kOutput, kScores, kPinned, kPicks, kBias, kPreference, kExpertScales };

  static constexpr int kTopK = Config::kTopK;
  static constexpr int kOwn = ceil_div(Config::kExperts, 32);  // a lane has every 32nd expert
  static constexpr int kSplitBytes = 4 * round_up(Config::kExperts, 8);

  /// Orders scores as integers, NaNs too: whatever they are, the picks are distinct experts. 0 is left for "taken".
  static MEGALOOM_DEVICE u32 rank_of(float score) {
    const u32 bits = as_bits(score + 0.0F);  // -0 ties with 0
    return bits >> 31 == 0 ? bits | 0x80000000 : ~bits + (bits == ~0U ? 1 : 0);
  }

  static MEGALOOM_DEVICE float score_of(u32 rank) { return as_float(rank >> 31 == 1 ? rank ^ 0x80000000 : ~rank); }

  /// This lane's values of a vector that the rule may have.
  template <bool kExists>
  static MEGALOOM_DEVICE void load_own(const char* vector, int lane, float (&values)[kOwn]) {
    MEGALOOM_UNROLL
    for (int i = 0; kExists && i < kOwn; ++i)
      values[i] = as_float(load_constant<1>(vector + 4 * least(32 * i + lane, Config::kExperts - 1)).word[0]);
  }

  static MEGALOOM_DEVICE void route_and_group(Consumer& consumer) {
    using Table = GroupTable<Config>;
    constexpr int kTurns = Config::kTurns;
    const int slot = thread_index() % 32;
    int experts[kTurns];
    Table::clear();
    MEGALOOM_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      const int token = turn * kConsumerWarps + thread_index() / 32;
      experts[turn] = token < consumer.tokens() ? route(consumer, token) : -1;
      if (experts[turn] >= 0) Table::count(experts[turn], false);
    }
    Table::add_up(consumer, true);
    MEGALOOM_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      if (experts[turn] >= 0)
        Table::place(consumer, experts[turn], Member::of(turn * kConsumerWarps + thread_index() / 32, slot));
    }
  }

  /// Returns this lane's expert, or -1.
  static MEGALOOM_DEVICE int route(Consumer& consumer, int token) {
    const int lane = thread_index() % 32;
    const int pin = lane < kTopK ? reinterpret_cast<const int*>(consumer.row(kPinned, token))[lane] : -1;
    float scores[kOwn] = {};
    float preferences[kOwn] = {};
    float scales[kOwn] = {};
    load_own<Config::kBias>(consumer.row(kBias), lane, scores);
    load_own<Config::kPreference>(consumer.row(kPreference), lane, preferences);
    load_own<Config::kExpertScales>(consumer.row(kExpertScales), lane, scales);
    Words<1> parts[kOwn * Config::kSplits];
    consumer.receive(kScores, consumer.row(kScores, token), parts, [=](int part) {
      const int expert = part % kOwn * 32 + lane;
      return expert < Config::kExperts ? part / kOwn * kSplitBytes + 4 * expert : -1;
    });
    u32 ranks[kOwn];
    float best = as_float(0xFF800000);
    MEGALOOM_UNROLL
    for (int part = 0; part < kOwn * Config::kSplits; ++part) scores[part % kOwn] += as_float(parts[part].word[0]);
    MEGALOOM_UNROLL
    for (int i = 0; i < kOwn; ++i) {
      scores[i] *= Config::kScoreScale;
      if constexpr (Config::kSigmoid) scores[i] = functions::sigmoid(scores[i]);
      ranks[i] =
          32 * i + lane < Config::kExperts ? rank_of(Config::kPreference ? scores[i] + preferences[i] : scores[i]) : 0;
      if (ranks[i] != 0) best = maximum(best, scores[i]);
    }
    if constexpr (Config::kExpertGroups > 1) keep_best_groups(ranks, lane);

    int expert = 0;
    MEGALOOM_UNROLL
    for (int slot = 0; slot < kTopK; ++slot) {
      const int picked = pick(ranks, lane);
      if (lane == slot) expert = pin >= 0 ? pin : picked;
      if (Config::kPicks && lane == slot)
        store_relaxed<1>(consumer.row(kPicks, token) + 4 * slot, {static_cast<u32>(expert)});
    }
    best = lane_max(best);
    float share = 0;
    float scale = Config::kWeightScale;
    float all_shares = 0;
    MEGALOOM_UNROLL
    for (int i = 0; i < kOwn; ++i) {
      const float whole = Config::kSigmoid ? scores[i] : power_of_two((scores[i] - best) * kLog2E);
      const float own = 32 * i + lane < Config::kExperts ? whole : 0;
      const float fetched = as_float(shuffle_xor(as_bits(own), lane ^ expert % 32));
      if (lane < kTopK && expert / 32 == i) share = fetched;
      all_shares += own;
      if constexpr (Config::kExpertScales) {
        const float its_scale = as_float(shuffle_xor(as_bits(scales[i]), lane ^ expert % 32));
        if (expert / 32 == i) scale *= its_scale;
      }
    }
    if constexpr (!Config::kSigmoid) share *= reciprocal(lane_sum(Config::kNormalizes ? share : all_shares));
    if constexpr (Config::kSigmoid && Config::kNormalizes) share *= reciprocal(lane_sum(share) + 1e-20F);
    share *= scale;
    if (lane >= kTopK) return -1;
    auto* output = reinterpret_cast<u32*>(consumer.row(kOutput, token));
    output[lane] = expert;
    output[round_up(kTopK, 8) + lane] = as_bits(share);
    return expert < Config::kExperts ? expert : -1;
  }

  /// Puts the experts of the other groups last. Lane i judges group i.
  static MEGALOOM_DEVICE void keep_best_groups(u32 (&ranks)[kOwn], int lane) {
    constexpr int kSize = Config::kExperts / Config::kExpertGroups;
    u32 of_groups[kOwn] = {};
    MEGALOOM_NO_UNROLL
    for (int group = 0; group < Config::kExpertGroups; ++group) {
      u32 members[kOwn];
      MEGALOOM_UNROLL
      for (int i = 0; i < kOwn; ++i) members[i] = (32 * i + lane) / kSize == group ? ranks[i] : 0;
      float merit = best_score(members);
      if constexpr (Config::kSigmoid) {
        pick(members, lane);
        merit += best_score(members);
      }
      if (lane == group) of_groups[0] = rank_of(merit);
    }
    u32 kept = 0;
    MEGALOOM_NO_UNROLL
    for (int turn = 0; turn < Config::kKeptGroups; ++turn) kept |= 1U << pick(of_groups, lane);
    MEGALOOM_UNROLL
    for (int i = 0; i < kOwn; ++i) {
      if (ranks[i] != 0 && (kept >> (32 * i + lane) / kSize & 1) == 0) ranks[i] = 1;
    }
  }

  static MEGALOOM_DEVICE float best_score(const u32 (&ranks)[kOwn]) {
    u32 best = 0;
    MEGALOOM_UNROLL
    for (const u32 rank : ranks) best = rank > best ? rank : best;
    return score_of(warp_max(best));
  }

  /// Takes the best expert that is left, and the lowest of equals.
  static MEGALOOM_DEVICE int pick(u32 (&ranks)[kOwn], int lane) {
    u32 rank = 0;
    int own = 0;
    MEGALOOM_UNROLL
    for (int i = 0; i < kOwn; ++i) {
      if (ranks[i] > rank) own = 32 * i + lane;
      if (ranks[i] > rank) rank = ranks[i];
    }
    const auto picked = static_cast<int>(~warp_max(warp_max(rank) == rank ? ~static_cast<u32>(own) : 0));
    MEGALOOM_UNROLL
    for (int i = 0; i < kOwn; ++i) {
      if (32 * i + lane == picked) ranks[i] = 0;
    }
    return picked;
  }
};

}  // namespace megaloom::device
