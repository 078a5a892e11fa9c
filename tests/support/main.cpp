#include <gtest/gtest.h>

#include <cstdlib>

#include "tests/support/support.h"

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  setenv("MEGALOOM_CACHE", (megaloom::test::binary_folder() / "test-cache").c_str(), 0);
  return RUN_ALL_TESTS();
}
