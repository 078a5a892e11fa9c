#pragma once

// A task normalizes a token's latent and rotates the rest of its row. That goes to the cache, and to the output.

#include "codegen/device/tiles/parts/latents.cuh"
#include "codegen/device/tiles/parts/norm.cuh"

namespace megaloom::device {

template <class Config>
struct LatentAppend {
  enum Operands : unsigned char { kOutput, kInput, kCache, kGain, kFrequencies, kStrides };

  static MEGALOOM_DEVICE void load(Loader& loader) { prefetch_l2(loader.row(kGain), 2 * Config::kRank); }

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const int token = consumer.token();
    const Place place = consumer.place(token);
    const int vector = least(thread_index(), Config::kHeadDim / 8 - 1);
    const bool is_latent = vector < Config::kRank / 8;
    const CacheHead<Config> cache = {place.sequence, 0, kStrides};
    const u32 page = place.position == kPadding ? ~0U : cache.page(consumer, place.position);
    const Words<4> gains = load_constant<4>(consumer.row(kGain) + (is_latent ? 16 * vector : 0));
    const typename Latents<Config>::Angles angles(consumer.row(kFrequencies),
                                                  is_latent ? 0 : vector - Config::kRank / 8, place.position);

    const Words<4> given = consumer.receive<4>(kInput, consumer.row(kInput, token) + 16 * vector);
    const float scale = norm_scale(is_latent ? sum_of_squares(given) : 0, Config::kRank, Config::kEpsilon);
    if (thread_index() != vector) return;
    const Words<4> stored = is_latent ? normalized<Config>(given, scale, gains) : angles.rotated(given);
    store_relaxed(consumer.row(kOutput, token) + 16 * vector, stored);
    if (page < cache.table(consumer).pages)
      reinterpret_cast<Words<4>*>(consumer.row(kCache) + cache.offset(consumer, page, place.position))[vector] = stored;
  }
};

}  // namespace megaloom::device
