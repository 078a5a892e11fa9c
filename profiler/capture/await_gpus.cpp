#include "profiler/capture/await_gpus.h"

#include <thread>

#include "core/support/error.h"

namespace megaloom {

void await_gpus(std::span<runtime::CudaDevice* const> gpus, std::chrono::seconds patience) {
  if (gpus.size() == 1) return gpus.front()->synchronize();
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (const runtime::CudaDevice* gpu : gpus) {
    while (!gpu->is_idle()) {
      if (std::chrono::steady_clock::now() > deadline)
        throw EnvironmentError("GPU {} did not finish its work within {} s", gpu->ordinal(), patience.count());
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }
}

}  // namespace megaloom
