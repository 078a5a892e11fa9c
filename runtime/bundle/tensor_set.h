#pragma once

#include <map>

#include "runtime/kernel/weights.h"

namespace megaloom::bundle {

/// Weights as a user has them, under the names that the kernels use.
class TensorSet {
 public:
  using Shape = std::vector<std::int64_t>;

  /// Refuses bytes that do not fit the shape.
  void add(const std::string& name, const Shape& shape, const runtime::SourceTensor& source);
  /// Keeps what the bytes lie in alive.
  void keep(std::shared_ptr<const void> owner) { owners_.push_back(std::move(owner)); }

  /// Refuses a weight that is missing or has another shape, and unless `allows_extras`, one that nothing uses.
  void check(const Manifest& manifest, bool allows_extras);
  [[nodiscard]] runtime::SourceTensor find(const std::string& name) const;

  /// In bytes. Refuses an absurd shape.
  static std::size_t size_of(const std::string& name, const Shape& shape, abi::SourceType type);

 private:
  struct Entry {
    Shape shape;
    runtime::SourceTensor source;
  };

  void tie_head();

  std::map<std::string, Entry> tensors_;
  std::vector<std::shared_ptr<const void>> owners_;
};

}  // namespace megaloom::bundle
