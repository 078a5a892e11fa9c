#pragma once

#include <functional>
#include <string_view>

#include <memory>
#include "manifest/checkpoint_rules.h"
#include "manifest/manifest.h"
#include "manifest/serving_abi.h"

namespace megaloom {

/// All that the runtime is told of a model: its kernels, and the facts that loading and serving need.
struct Package {
  /// Changes with these records and with the kernels' ABI.
  static constexpr std::uint32_t kVersion = 3;

  /// A program's input or output: a row of `width` values for each token, `stride` values apart.
  struct Port {
    enum class Type : std::uint8_t { kBf16, kF32, kI32 };

    std::string name;
    bool is_output = false;
    Type type = Type::kBf16;
    int width = 0;  ///< this and the stride are one rank's
    int stride = 0;
    int limit = 0;
    bool is_split = false;
  };

  struct Drafting {
    abi::Drafter drafter = abi::kNoDrafter;
    int most_drafts = 0;
    float cost = 0;              ///< as in abi::Speculation
    std::vector<int> token_map;  ///< the same
  };

  std::vector<Kernel> buckets;  ///< smallest first
  CheckpointRules checkpoint;
  std::vector<Port> ports;

  // Of a language model.
  int max_context = 0;
  int max_sequences = 0;
  std::vector<int> stop_tokens;
  float repetition_penalty = 1;
  std::string generation_refusal;  ///< names a setting of generation that the model asks for and that we lack

  Drafting drafting;
  std::vector<Package> drafter;      ///< one, if it drafts with kernels
  std::vector<Package> other_cards;  ///< the same model, with kernels for other GPUs

  [[nodiscard]] bool is_program() const { return !ports.empty(); }
  [[nodiscard]] const Chip& chip() const { return buckets.front().manifest.chip; }
  /// Its buckets, then its drafter's, then those of its other cards.
  std::vector<Kernel*> kernels();
};

/// Itself or one of its other cards: that with the most SMs, of those that this GPU can run. Refuses if there is none.
std::shared_ptr<const Package> package_for(const std::shared_ptr<const Package>& package, const Chip& chip,
                                           const std::string& device);

/// Without the kernels' images, which are files of their own. The same package always gives the same bytes.
std::string to_bytes(Package package);
/// `image_of` is asked for each bucket's image. Refuses damaged bytes or images, and another version's.
Package package_from(std::string_view bytes, const std::function<std::string(const Manifest& bucket)>& image_of);

/// Within a bundle.
inline constexpr const char* kPackageFile = "kernels/package.bin";
inline std::string stem_of(const Manifest& bucket) { return concat("kernels/tokens_", bucket.batch, bucket.variant); }

}  // namespace megaloom
