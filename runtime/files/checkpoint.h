#pragma once

#include <optional>

#include "runtime/files/config.h"
#include "runtime/files/safetensors.h"
#include "runtime/kernel/weights.h"

namespace megaloom::runtime {

/// Weights as a user has them, in safetensors files or in memory, found by the names that kernels use.
class Checkpoint {
 public:
  /// Maps a Hugging Face folder's weights into memory, or one file's. It does not call `check_config`.
  static Checkpoint open(const std::filesystem::path& folder_or_file, const CheckpointRules& rules);
  explicit Checkpoint(CheckpointRules rules) : rules_(std::move(rules)) {}

  /// A tensor in the caller's memory, which must stay there until it is loaded.
  void add(const std::string& name, const std::vector<std::int64_t>& shape, const SourceTensor& source);
  /// In bytes. Refuses an absurd shape.
  static std::size_t size_of(const std::string& name, const std::vector<std::int64_t>& shape, abi::SourceType type);

  /// Refuses a weight that is missing or has another shape or type, a tie between two different tensors, and a tensor
  /// that nothing uses. `describer` is what says that they are needed.
  void check(std::span<const Manifest::Weight> needed, std::string_view describer = "the manifest") const;
  /// Of the weights that were checked. It refers to this checkpoint.
  [[nodiscard]] WeightProvider provider() const;

  [[nodiscard]] bool holds(const std::string& name) const { return find(name).has_value(); }
  /// Whether both are stored, and are not known to be equal.
  [[nodiscard]] bool differ(const CheckpointRules::Tie& tie) const;
  /// All that were read, an index included.
  [[nodiscard]] const std::vector<std::string>& files() const { return paths_; }

 private:
  struct Stored : TensorEntry {
    std::string name;
    std::string origin;  ///< for messages: "FILE: ", and which expert's part of the tensor this is
    bool is_on_device = false;
  };

  void add_file(const std::filesystem::path& path);
  [[nodiscard]] std::optional<Stored> find(const std::string& name) const;
  [[nodiscard]] std::optional<Stored> find_by_alias(const std::string& name) const;
  [[nodiscard]] std::optional<Stored> find_fused(const std::string& name) const;
  [[nodiscard]] bool is_weight(const Stored& tensor) const;
  static abi::SourceType type_of(const Stored& tensor);
  void release(std::span<const std::byte> bytes) const;

  CheckpointRules rules_;
  std::vector<std::string> paths_;
  std::vector<SafetensorsFile> files_;
  std::map<std::string, Stored> tensors_;  ///< by their stored names
};

}  // namespace megaloom::runtime
