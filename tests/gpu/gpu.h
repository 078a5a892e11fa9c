#pragma once

#include "runtime/device/cuda_device.h"
#include "tests/support/support.h"

namespace megaloom::test {

/// Skips, with the reason, on a machine without a GPU.
struct Gpu : testing::Test {
  void SetUp() override {
    try {
      device = std::make_unique<runtime::CudaDevice>();
    } catch (const std::runtime_error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  std::unique_ptr<runtime::CudaDevice> device;
};

}  // namespace megaloom::test
