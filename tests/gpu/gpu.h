#pragma once

#include "core/ir/cards.h"
#include "core/support/files.h"
#include "runtime/device/cuda_device.h"
#include "tests/support/support.h"

namespace megaloom::test {

/// For a machine that must have one, so that a broken driver cannot pass as skipped tests.
inline bool is_gpu_required() { return environment("MEGALOOM_REQUIRE_GPU") == "1"; }

/// Skips, with the reason, on a machine without a GPU.
struct Gpu : testing::Test {
  void SetUp() override {
    try {
      device = std::make_unique<runtime::CudaDevice>();
      if (const auto card = environment("MEGALOOM_TEST_LIKE")) device->stand_in_for(arch_like(*card));
    } catch (const std::runtime_error& error) {
      ASSERT_FALSE(is_gpu_required()) << error.what();
      GTEST_SKIP() << error.what();
    }
  }

  std::unique_ptr<runtime::CudaDevice> device;
};

}  // namespace megaloom::test
