#include <gmock/gmock.h>

#include "core/ir/print.h"
#include "tests/support/recordings.h"

namespace megaloom::test {
namespace {

using Installed = Replayed;
using Arguments = Replayed::Arguments;

std::string output_of(const Arguments& command) {
  const Finished finished = run_process(command).value_or(Finished{-1});
  EXPECT_EQ(finished.exit_code, 0) << finished.output << finished.errors;
  return finished.output;
}

TEST_F(Installed, AnArchiveHasAFolderOfItsOwnAndADebHasNone) {
  if (!run_process({"dpkg-deb", "--version"})) GTEST_SKIP() << "dpkg-deb is not installed";
  output_of({"cpack", "--config", binary_folder().parent_path() / "CPackConfig.cmake", "-B", folder / "packages", "-D",
             "CPACK_COMPONENTS_ALL=cli", "-D", "CPACK_DEBIAN_PACKAGE_SHLIBDEPS=OFF"});
  const auto listed = [&](const char* pattern, const char* tool, const char* flag) {
    return output_of({"find", folder / "packages", "-maxdepth", "1", "-name", pattern, "-exec", tool, flag, "{}", ";"});
  };
  EXPECT_TRUE(contains(listed("*.tar.gz", "tar", "tf"), "-Linux/bin/megaloom\n"));
  EXPECT_TRUE(contains(listed("*.deb", "dpkg-deb", "-c"), " ./usr/bin/megaloom\n"));
}

TEST_F(Installed, TheProgramAndTheLibraryWorkAndNothingInternalComesAlong) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "a program without the sanitizer cannot link this library";
#endif
  output_of({"cmake", "--install", binary_folder().parent_path(), "--component", "cli", "--prefix", folder / "usr"});
  EXPECT_THAT(output_of({"find", folder / "usr", "(", "-name", "*.h", "-o", "-name", "*.a", ")", "-printf", "%f "}),
              testing::AnyOf("megaloom.h runtime.h ", "runtime.h megaloom.h "));
  EXPECT_EQ(output_of({"ldd", folder / "usr/bin/megaloom"}).find("Qt"), std::string::npos);
  EXPECT_TRUE(contains(
      output_of({folder / "usr/bin/megaloom", "tune", model, "--trials", "1", "--target", "h100", "--db", database}),
      "1 new trials"));

  write_file(
      folder / "user.cpp",
      R"cpp(#include <megaloom/megaloom.h>
            int main(int, char** words) {
              megaloom::api::Candidate candidate;
              candidate.workload = words[1];
              if (megaloom::api::predicted_us(candidate) <= 0) return 1;
              megaloom::api::Graph graph;
              const std::string x = graph.input("x", {graph.extent("rows", 16), 4, 8});
              graph.output(graph.node("y", "softmax", {graph.node("product", "matmul", {x, graph.weight("w", {8, 8})})},
                                      "{\"axis\": 1}"));
              graph.save(std::string(words[2]) + "-built.json");
              megaloom::api::Graph edited(words[1]);
              edited.node("layers.0.gated", "elementwise", {"layers.0.gate", "layers.0.up"}, "{\"expression\": \"gelu(a) * b\"}");
              edited.save(std::string(words[2]) + "-edited.json");
              if (megaloom::api::predicted_us({std::string(words[2]) + "-built.json"}) <= 0) return 1;
              candidate.knobs["page_kb"] = "5";
              try {
                megaloom::api::export_bundle(candidate, words[2]);
              } catch (const megaloom::api::Error& error) {
                return error.exit_code() - 2;
              }
              return 1;
            })cpp");
  write_file(folder / "CMakeLists.txt", R"(cmake_minimum_required(VERSION 3.21)
project(user CXX)
find_package(Megaloom 0.1 REQUIRED)
add_executable(user user.cpp)
target_link_libraries(user Megaloom::Megaloom)
)");
  output_of({"cmake", "-S", folder / "", "-B", folder / "build", "-G", "Ninja",
             "-DCMAKE_PREFIX_PATH=" + (folder / "usr").string()});
  output_of({"cmake", "--build", folder / "build"});
  output_of({folder / "build/user", model, folder / "bundle"});
  EXPECT_TRUE(contains(print_graph(open_workload(folder / "bundle-edited.json").graph), "gelu(a) * b"));
}

}  // namespace
}  // namespace megaloom::test
