#include "manifest/package.h"

#include <gtest/gtest.h>

#include <regex>

#include "core/support/text.h"
#include "export/sources.h"

namespace megaloom::test {
namespace {

// The generic library launches kernels that another build compiled, so it must know when their records differ.
TEST(Package, TakesANewVersionWithEveryChangeToItsRecords) {
  const std::regex comments_and_spaces(R"(//.*|\s)");
  std::string code;
  for (const auto& [path, contents] : bundle_sources()) {
    if (std::regex_match(
            std::string(path),
            std::regex(R"(manifest/(.*abi|arch|manifest|package|pools|checkpoint_rules|.*weight.*|numbers)\.h)")))
      code += std::regex_replace(std::string(contents), comments_and_spaces, "");
  }
  EXPECT_EQ(std::pair(Package::kVersion, fingerprint(code)), std::pair(3U, std::string("e7edf7469925a1b4")))
      << "if a released library would misread the new records, raise Package::kVersion; then update this test";
}

}  // namespace
}  // namespace megaloom::test
