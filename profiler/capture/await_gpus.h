#pragma once

#include <chrono>

#include "runtime/device/cuda_device.h"

namespace megaloom {

/// Waits for their queued work. Several may wait for each other inside a library whose waits have no bound, so it gives
/// up on them with an EnvironmentError.
void await_gpus(std::span<runtime::CudaDevice* const> gpus, std::chrono::seconds patience = std::chrono::seconds(120));

}  // namespace megaloom
