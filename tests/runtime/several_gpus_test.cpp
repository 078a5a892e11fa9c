// Timing ranks on several GPUs, as far as the emulated driver can show it.

#include <cuda.h>
#include <dlfcn.h>

#include "codegen/emit.h"
#include "codegen/kernels.h"
#include "core/compile.h"
#include "core/support/text.h"
#include "profiler/capture/await_gpus.h"
#include "profiler/measure/bench.h"
#include "profiler/measure/library_calls.h"
#include "tests/support/recordings.h"

namespace megaloom::test {
namespace {

std::string library_calls_text(const Workload& workload, const Knobs& knobs) {
  return join(
      library_calls(compile(workload.graph, knobs, {.workers = 4, .batch = 3})), ", ", [](const LibraryCall& call) {
        if (const auto* product = std::get_if<LibraryProduct>(&call))
          return fmt::format("{}x{}", product->rows, product->columns);
        const auto& [kind, type, count] = std::get<Nccl::Exchange>(call);
        return fmt::format("{} {}x{}B", std::array{"reduce", "scatter", "gather"}.at(static_cast<std::size_t>(kind)),
                           count, size_of(type));
      });
}

TEST(LibraryCalls, AreARanksProductsAndCollectivesInOrder) {
  const Workload model = tiny_model().cut(1);
  EXPECT_EQ(library_calls_text(model, {}), "256x128, 128x128, 512x128, 128x256, 208x128");
  const std::string sharded =
      "reduce 384x2B, 128x128, 128x64, reduce 384x2B, 256x128, 128x128, reduce 384x2B, 112x128, gather 312x4B";
  EXPECT_EQ(library_calls_text(model, {{"devices", "0,1"}}), sharded);
  EXPECT_EQ(library_calls_text(model, {{"devices", "0,1"}, {"o_sum.steps", "2"}}), sharded);
  EXPECT_EQ(library_calls_text(model.only_product(true), {{"devices", "0,1"}}), "128x128, scatter 192x2B");
  EXPECT_EQ(library_calls_text(model.only_product(false), {{"devices", "0,1"}}), "gather 192x2B, 128x128");
}

struct SeveralGpus : Replayed {
  void SetUp() override {
#ifdef __SANITIZE_ADDRESS__
    GTEST_SKIP() << "the emulated driver is not loaded under the sanitizer";
#endif
    make_folder(folder / "kernels");
    for (const std::string& name : {fmt::format("libcublas.so.{}", CUDA_VERSION / 1000), std::string("libnccl.so.2"),
                                    std::string("libcuda.so.1")})
      std::filesystem::create_symlink(driver, folder / name);
  }

  [[nodiscard]] Finished on_two_gpus(const Arguments& command) const {
    Arguments all = {"LD_LIBRARY_PATH=" + (folder / "").string(), "CUDA_HOME=" + (folder / "").string(), "MOCK_GPUS=2",
                     "MOCK_LINKED=1", "MOCK_BUNDLES=" + (folder / "").string()};
    all.insert(all.end(), command.begin(), command.end());
    return run_megaloom(all);
  }

  std::filesystem::path driver = binary_folder() / "emulated/libcuda.so.1";
};

TEST_F(SeveralGpus, AreTimedByTheSlowestBesideCublasWithNccl) {
  const Workload workload = tiny_model();
  const Plan plan = compile(workload.graph, {{"devices", "0,1"}}, {.workers = 4, .context = 128});
  for (const Plan& own : {plan, baselines_of(workload, plan).front()}) {
    const std::string stem = folder / "kernels" / own.chosen_knobs().at("launch");
    write_file(stem + ".cu", emit_source(own));
    write_file(stem + ".cubin", build_for_gpu(own).image);
  }
  const Arguments command = {"bench", model, "--tp", "2", "--json"};
  const Finished timed = on_two_gpus(command);
  ASSERT_EQ(timed.exit_code, 0) << timed.errors;
  const nlohmann::json report = nlohmann::json::parse(timed.output);
  const nlohmann::json& result = report["results"][0];
  EXPECT_EQ(report["method"], "CUDA events on the slowest of 2 GPUs");
  EXPECT_EQ(result["knobs"]["devices"], "0,1");
  // The second GPU takes twice as long: for a launch, and for 9 products with 6 collectives.
  EXPECT_NEAR(result["median_us"].get<double>(), 2 * 10, 0.01);
  EXPECT_NEAR(result["baselines"].value("barriers", 0.0), 2 * 10, 0.01);
  EXPECT_NEAR(result["baselines"].value("cublas+nccl", 0.0), 2 * (9 + 6 * 100), 0.01) << timed.errors;

  std::filesystem::remove(folder / "libnccl.so.2");
  write_file(folder / "libnccl.so.2", "no library, and in the way of any that is installed");
  const Finished without = on_two_gpus(command);
  ASSERT_EQ(without.exit_code, 0) << without.errors;
  EXPECT_TRUE(contains(without.errors, "no cuBLAS baseline: libnccl.so.2 was not found"));
  EXPECT_EQ(nlohmann::json::parse(without.output)["results"][0]["baselines"].size(), 1U);
}

TEST_F(SeveralGpus, AreRefusedWhereTheyCannotBeHad) {
  for (const char* command : {"profile", "tune"}) {
    const Finished refused = on_two_gpus({command, model, "--devices", "0,1"});
    EXPECT_EQ(refused.exit_code, 2);
    EXPECT_TRUE(contains(refused.errors, "only on the first GPU"));
  }
  const Finished lacking = on_two_gpus({"bench", model, "--devices", "0,2"});
  EXPECT_EQ(lacking.exit_code, 6);
  EXPECT_TRUE(contains(lacking.errors, "the ranks need GPU 2, and this process sees 2"));

  const Finished unchecked =
      on_two_gpus({"export", model, "--devices", "0,2", "--chunk", "1", "-o", folder / "out", "--json"});
  ASSERT_EQ(unchecked.exit_code, 0) << unchecked.errors;
  EXPECT_TRUE(contains(unchecked.errors, "1 of 1 kernels have not run on a GPU"));
  EXPECT_EQ(nlohmann::json::parse(unchecked.output)["gpus"], 2);
}

TEST_F(SeveralGpus, AreGivenUpOnWhenStuck) {
  const auto wait = [this] {
    for (const char* name : {"MOCK_GPUS", "MOCK_LINKED", "MOCK_STUCK"}) setenv(name, "2", 1);
    setenv("CUDA_HOME", (folder / "").c_str(), 1);
    std::filesystem::create_directory_symlink(".", folder / "lib64");
    dlopen(driver.c_str(), RTLD_NOW);
    runtime::CudaDevice first;
    const std::array gpus = {&first, &first.peer(1)};
    const bool gives_up =
        fails(Failure::kEnvironment, "GPU 0 did not finish", [&] { await_gpus(gpus, std::chrono::seconds(0)); }) &&
        fails(Failure::kEnvironment, "NCCL did not start", [&] { Nccl({gpus[0], gpus[1]}, std::chrono::seconds(0)); });
    std::filesystem::remove_all(folder / "");
    std::_Exit(gives_up ? 0 : 1);
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // a new process, which has no driver yet
  EXPECT_EXIT(wait(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace megaloom::test
