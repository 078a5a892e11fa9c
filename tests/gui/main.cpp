#include <gtest/gtest.h>

#include "core/support/files.h"
#include "gui/application.h"
#include "tests/support/support.h"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  testing::InitGoogleTest(&argc, argv);
  const megaloom::TemporaryFolder home;
  setenv("MEGALOOM_CACHE", (megaloom::test::binary_folder() / "test-cache").c_str(), 0);
  setenv("XDG_CONFIG_HOME", (home / "config").c_str(), 1);
  setenv("XDG_RUNTIME_DIR", (home / "").c_str(), 1);
  setenv("QT_QPA_PLATFORM", "offscreen", 0);
  const megaloom::gui::Application application(argc, argv);
  return RUN_ALL_TESTS();
}
