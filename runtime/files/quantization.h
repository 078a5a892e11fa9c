#pragma once

#include "runtime/files/config.h"

namespace megaloom::runtime {

/// What a config says of quantized weights, in config.json or in a file beside it. It refuses, by key, every scheme
/// that is not implemented. Which modules are quantized is left to the tensors.
CheckpointRules::Quantization read_quantization(const ConfigFiles& files);

}  // namespace megaloom::runtime
