#pragma once

#include <functional>
#include <optional>

#include "manifest/checkpoint_rules.h"
#include "manifest/stored_weight.h"
#include "runtime/files/safetensors.h"

namespace megaloom::runtime {

struct NamedTensor : TensorEntry {
  std::string name;
  std::string origin;  ///< for messages: "FILE: ", and which expert's part of the tensor this is
  bool is_on_device = false;
};

/// One weight of a checkpoint.
struct EncodedWeight {
  abi::StoredWeight stored{};
  std::vector<std::int64_t> shape;
  std::vector<NamedTensor> tensors;  ///< that it is made of, its values first
};

using FindTensor = std::function<std::optional<NamedTensor>(const std::string& name)>;

/// Tells a weight's format from the tensors that are there. Refuses one that is incomplete, misshapen or of a format
/// that is not implemented.
std::optional<EncodedWeight> find_weight(const std::string& name, const FindTensor& find,
                                         const CheckpointRules::Quantization& declared);

/// Some of its rows, in any format. Refuses a slice that does not fit it.
EncodedWeight rows_of(EncodedWeight weight, abi::RowSlice slice);

/// Whether a tensor is a scale of activations or of the KV cache, which a model may leave unused.
bool is_activation_scale(const std::string& name);

/// Refuses an absurd shape.
std::size_t bytes_of(const std::string& name, const std::string& type, const std::vector<std::int64_t>& shape);
std::string shape_text(const std::vector<std::int64_t>& shape);

}  // namespace megaloom::runtime
