#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace megaloom {

struct TensorEntry {
  std::string type;  ///< as the format spells it: "BF16"
  std::vector<std::int64_t> shape;
  std::span<const std::byte> bytes;
};

/// A safetensors file, mapped into memory with its header checked against its size.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const std::filesystem::path& path);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const std::map<std::string, TensorEntry>& tensors() const { return tensors_; }
  /// Lets the system take back the memory under these bytes, if they are this file's. They can still be read.
  void evict(std::span<const std::byte> bytes) const;

 private:
  std::string path_;
  std::uint64_t size_ = 0;
  std::shared_ptr<const std::byte> mapping_;
  std::map<std::string, TensorEntry> tensors_;
};

}  // namespace megaloom
