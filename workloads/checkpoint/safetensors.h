#pragma once

#include "runtime/files/safetensors.h"

namespace megaloom {

void write_safetensors(const std::filesystem::path& path, const std::map<std::string, TensorEntry>& tensors);

}  // namespace megaloom
