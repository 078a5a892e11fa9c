#pragma once

#include "runtime/launcher/cuda_device.h"
#include "tests/support/support.h"

namespace megaloom::test {

/// Skips, with the reason, on a machine without a GPU.
struct Gpu : testing::Test {
  void SetUp() override {
    try {
      device = std::make_unique<launcher::CudaDevice>();
    } catch (const std::runtime_error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  std::unique_ptr<launcher::CudaDevice> device;
};

}  // namespace megaloom::test
