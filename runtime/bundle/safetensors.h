#pragma once

#include <filesystem>

#include "runtime/bundle/tensor_set.h"

namespace megaloom::bundle {

/// Maps a Hugging Face folder's weights into memory, or one file's.
TensorSet map_safetensors(const std::filesystem::path& path);

}  // namespace megaloom::bundle
