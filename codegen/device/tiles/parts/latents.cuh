#pragma once

// What the stages of latent attention share.

#include "codegen/device/runtime/consumer.cuh"
#include "codegen/device/tiles/parts/kv_cache.cuh"

namespace megaloom::device {

template <class Config>
struct Latents {
  static constexpr int kRotated = Config::kHeadDim - Config::kRank;
  static constexpr int kQueryBytes = 2 * (Config::kPlainDim + kRotated);
  /// A split's part of a head is its result in bfloat16, and then the logarithm of its weight, to base 2.
  static constexpr int kPartBytes = 2 * (Config::kRank + 8);
  static constexpr float kNoWeight = -1e30F;

  /// None for padding.
  static MEGALOOM_DEVICE int splits(const TaskView& task, Place place) {
    return least(ceil_div(place.position + 1, task.argument(1)), Config::kSplits);
  }

  /// Of the four adjacent pairs in one vector of a rotated part.
  class Angles {
   public:
    MEGALOOM_DEVICE Angles(const char* frequencies, int vector, int position) {
      const Words<4> own = load_constant<4>(frequencies + 16 * vector);
      MEGALOOM_UNROLL
      for (int i = 0; i < 4; ++i)
        sine_cosine(as_float(own.word[i]) * static_cast<float>(position), sines_[i], cosines_[i]);
    }

    [[nodiscard]] MEGALOOM_DEVICE Words<4> rotated(Words<4> pairs) const {
      MEGALOOM_UNROLL
      for (int i = 0; i < 4; ++i) {
        const float even = low_bf16(pairs.word[i]) * Config::kRopeScale;
        const float odd = high_bf16(pairs.word[i]) * Config::kRopeScale;
        pairs.word[i] = pack_bf16(even * cosines_[i] - odd * sines_[i], odd * cosines_[i] + even * sines_[i]);
      }
      return pairs;
    }

   private:
    float sines_[4] = {};
    float cosines_[4] = {};
  };
};

}  // namespace megaloom::device
