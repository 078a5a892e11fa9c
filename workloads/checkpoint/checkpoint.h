#pragma once

#include <deque>

#include "core/ir/graph.h"
#include "core/reference/weight_source.h"
#include "workloads/checkpoint/safetensors.h"

namespace megaloom {

/// The safetensors files of a Hugging Face folder.
class Checkpoint : public WeightSource {
 public:
  /// Follows the shard index if there is one. Nothing if the folder has no weights at all; an error if it has them in
  /// a form that we cannot read. One file may stand for the folder.
  static std::unique_ptr<Checkpoint> open(const std::filesystem::path& folder);

  [[nodiscard]] std::optional<StoredTensor> find(const std::string& name) const override;
  void release(std::span<const std::byte> bytes) const override { evict(bytes); }

  /// Leaves a tied pair under the first name alone. Returns false, and changes nothing, if both are stored and differ.
  bool tie(const std::string& kept, const std::string& twin);
  /// Refuses a weight that is missing or of another shape or type, and a tensor that the graph does not use.
  void check_against(const Graph& graph) const;
  /// For a graph file, which may use any part of a checkpoint: checks those weights and forgets the others.
  void keep_only(const Graph& graph);
  [[nodiscard]] const std::deque<SafetensorsFile>& files() const { return files_; }
  /// The types that kernels will convert to bfloat16, such as "F16".
  [[nodiscard]] std::vector<std::string> converted_types() const;

 private:
  struct Located {
    const SafetensorsFile* file;
    const TensorEntry* entry;
    std::string stored_name;
  };

  void add(const SafetensorsFile& file, const std::string& name, const TensorEntry& entry);
  void follow_index(const std::filesystem::path& index);
  void check_types() const;
  void check_weight(const WeightPart& part, std::string_view describer) const;

  std::string folder_;
  std::deque<SafetensorsFile> files_;
  std::deque<TensorEntry> slices_;
  std::map<std::string, Located> tensors_;  ///< by the names that graphs use
};

}  // namespace megaloom
