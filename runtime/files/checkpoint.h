#pragma once

#include <optional>

#include "runtime/files/config.h"
#include "runtime/files/encodings.h"
#include "runtime/kernel/weights.h"

namespace megaloom::runtime {

/// Weights as a user has them, in safetensors files or in memory, found by the names that kernels use.
class Checkpoint {
 public:
  /// Maps a Hugging Face folder's weights into memory, or one file's. It does not call `check_config`.
  static Checkpoint open(const std::filesystem::path& folder_or_file, const CheckpointRules& rules);
  explicit Checkpoint(CheckpointRules rules) : rules_(std::move(rules)) {}

  /// A tensor in the caller's memory, which must stay there until it is loaded.
  void add(NamedTensor tensor) { tensors_[tensor.name] = std::move(tensor); }

  /// Takes those of the rules' `borrowed` weights that it lacks.
  void borrow(const Checkpoint& lender);

  /// Refuses a weight that is missing or has another shape or format, a tie between two different tensors, and a tensor
  /// that nothing uses. `describer` is what says that they are needed.
  void check(std::span<const Manifest::Weight> needed, std::string_view describer = "the manifest") const;
  /// Of the weights that were checked. It refers to this checkpoint.
  [[nodiscard]] WeightProvider provider() const;

  /// NAME[first:end/period] is those rows of NAME in every period.
  [[nodiscard]] std::optional<EncodedWeight> weight(const std::string& name) const;
  /// Whether both are stored, and are not known to be equal.
  [[nodiscard]] bool differ(const CheckpointRules::Tie& tie) const;
  /// Those of the rules' `left_out` that some tensor begins with.
  [[nodiscard]] std::vector<std::string> left_out() const;
  /// All that were read, an index included.
  [[nodiscard]] const std::vector<std::string>& files() const { return paths_; }

 private:
  void add_file(const std::filesystem::path& path);
  [[nodiscard]] std::optional<NamedTensor> find(const std::string& name) const;
  [[nodiscard]] std::optional<NamedTensor> find_by_alias(const std::string& name) const;
  [[nodiscard]] std::optional<NamedTensor> find_fused(const std::string& name) const;
  [[nodiscard]] std::optional<NamedTensor> find_expert(const std::string& stack, std::int64_t expert) const;
  [[nodiscard]] std::optional<EncodedWeight> find_in_turns(const std::string& name) const;
  [[nodiscard]] bool is_weight(const NamedTensor& tensor) const;
  void require_fit(const Manifest::Weight& needed, const EncodedWeight& found, std::string_view describer) const;
  void release(std::span<const std::byte> bytes) const;

  CheckpointRules rules_;
  std::vector<std::string> paths_;
  std::vector<SafetensorsFile> files_;
  std::map<std::string, NamedTensor> tensors_;  ///< by their stored names
};

}  // namespace megaloom::runtime
