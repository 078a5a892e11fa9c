#pragma once

#include <filesystem>
#include <optional>
#include <set>

namespace megaloom::runtime {

/// The safetensors file or the shard index that transformers would take from a folder, or else its only safetensors
/// file. Nothing if it has no weights at all, and an error if it has them in a form that we cannot read.
std::optional<std::filesystem::path> find_weights(const std::filesystem::path& folder);

/// The files that a shard index names. As in transformers, it does not matter which tensors it says they hold.
std::set<std::filesystem::path> shards_of(const std::filesystem::path& index);

/// transformers would apply a PEFT adapter that lies in the folder, and we cannot.
void refuse_adapter(const std::filesystem::path& folder);

}  // namespace megaloom::runtime
