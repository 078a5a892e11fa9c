
#include "core/compile.h"
#include "runtime/emulator/emulated_device.h"
#include "tests/support/graphs.h"
#include "tests/support/recordings.h"
#include "tuner/calibration.h"
#include "tuner/kernels.h"
#include "workloads/safetensors.h"

namespace megaloom::test {
namespace {

struct Bundle : Replayed {
  static testing::AssertionResult succeeds(const Arguments& command) {
    const Finished finished = run_process(command).value_or(Finished{-1});
    return testing::AssertionResult(finished.exit_code == 0) << "exit " << finished.exit_code << "\n"
                                                             << finished.output << finished.errors;
  }

  /// Exports a dense model, a mixture and a program, and builds the first two into one C program, as a serving team
  /// would.
  void build(const Arguments& card) {
    write_file(folder / "mixture.json", tiny_config(with_experts()));
    for (Arguments command : {Arguments{"export", weights, "--batch", "2", "--prefix", "dense", "-o", folder / "dense"},
                              Arguments{"export", folder / "mixture.json", "-o", folder / "mixture"}}) {
      command.insert(command.end(), {"--chunk", "16", card[0], card[1]});
      json_of(command);
    }
    json_of({"export", example_graph("short_conv/short_conv.json"), "--batch", "7", "--prefix", "conv", "-o",
             folder / "conv", card[0], card[1]});
    std::filesystem::copy_file(fixture("../export/client.c"), folder / "client.c");
    write_file(folder / "CMakeLists.txt", R"(cmake_minimum_required(VERSION 3.21)
project(client C CXX)
set(CMAKE_C_FLAGS "-std=c11 -pedantic -Wall -Werror")
add_subdirectory(dense)
add_subdirectory(mixture)
add_subdirectory(conv)
add_executable(client client.c)
target_link_libraries(client dense_static mixture_static)
)");
    ASSERT_TRUE(succeeds({"cmake", "-S", folder / "", "-B", folder / "build", "-G", "Ninja", "-DCMAKE_UNITY_BUILD=ON",
                          std::string("-DCUDA_DRIVER_INCLUDE_DIR=") + MEGALOOM_CUDA_HEADERS}));
    ASSERT_TRUE(succeeds({"cmake", "--build", folder / "build"}));
  }

  [[nodiscard]] Arguments on_driver(const char* driver, const Arguments& command, const char* sms = "4") const {
    Arguments all = {"env", "LD_LIBRARY_PATH=" + (binary_folder() / driver).string(), std::string("MOCK_SMS=") + sms,
                     fmt::format("MOCK_BUNDLES={0}dense:{0}mixture:{0}conv", (folder / "").string())};
    all.insert(all.end(), command.begin(), command.end());
    return all;
  }

  /// The weights in two shards, and broken files with what each must be told.
  [[nodiscard]] Arguments write_checkpoints() const {
    const SafetensorsFile whole(weights + "/model.safetensors");
    std::array<std::map<std::string, TensorEntry>, 2> shards;
    nlohmann::json index = {{"metadata", {{"total_size", 1.5e3}, {"note", "a \"quoted\" }"}}}};
    std::size_t count = 0;
    for (const auto& [name, entry] : whole.tensors()) {
      index["weight_map"][name] = std::to_string(count % 2);
      shards.at(count++ % 2)[name] = entry;
    }
    make_folder(folder / "sharded");
    for (const int shard : {0, 1}) write_safetensors(folder / "sharded" / std::to_string(shard), shards.at(shard));
    write_file(folder / "sharded/model.safetensors.index.json", "\xEF\xBB\xBF" + index.dump(2));

    auto more = whole.tensors();
    more["model.layers.9.mlp.up_proj.weight"] = more.begin()->second;
    write_safetensors(folder / "deeper", more);
    auto turned = whole.tensors();
    std::ranges::reverse(turned.at("model.layers.0.mlp.up_proj.weight").shape);
    write_safetensors(folder / "turned", turned);
    const std::string bytes = read_file(whole.path()).value_or("");
    write_file(folder / "cut", bytes.substr(0, bytes.size() / 2));
    write_file(folder / "nested", std::string("\xFF\0\0\0\0\0\0\0{\"__metadata__\":", 24) + std::string(300, '['));
    return {folder / "sharded/0", "lack",    folder / "deeper",  "uses model.layers.9", folder / "cut",    "cut off",
            folder / "nested",    "damaged", folder / "missing", "cannot be read",      folder / "turned", "shape"};
  }

  std::string weights = fixture("models/qwen3");
};

TEST_F(Bundle, BuildsAloneAndRunsFromCAsTheWorkbenchDoes) {
  Calibration card = open_calibration("h100");
  card.workers = 4;
  write_file(folder / "card.json", to_json(card));
  ASSERT_NO_FATAL_FAILURE(build({"--target", folder / "card.json"}));
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "a program without the sanitizer cannot load the emulated driver";
#endif
  const std::string client = folder / "build/client";
  Arguments command = write_checkpoints();
  command.insert(command.begin(), {client, folder / "sharded", folder / "logits"});
  EXPECT_TRUE(succeeds(on_driver("emulated", command)));
  EXPECT_TRUE(succeeds(on_driver("emulated", {client, "needs 4 resident blocks"}, "3")));
  EXPECT_TRUE(succeeds(on_driver("ampere", {client, "need a Hopper GPU"})));

  const Workload workload = open_workload(weights);
  const auto device = emulator::make_device(card.workers);
  const Kernel kernel = build_for_emulator(compile(workload.graph, {}, {.workers = card.workers, .context = 128}));
  Residence residence(*device, kernel, *workload.weights, {1, 3});
  Session session(residence, workload.graph, kernel);
  std::string expected;
  for (int position = 0; position < 3; ++position) {
    session.step(std::vector<Row>{{0, position, 5 + position}});
    const std::vector<float> logits = session.logits(0);
    expected.append(reinterpret_cast<const char*>(logits.data()), sizeof(float) * logits.size());
  }
  EXPECT_TRUE(read_file(folder / "logits") == expected) << "the logits are not the workbench's, bit for bit";

  for (const char* test : {"dense/dense_self_test", "mixture/mixture_self_test", "conv/conv_self_test"})
    EXPECT_TRUE(succeeds(on_driver("emulated", {folder / "build" / test})));
  const std::filesystem::path source = folder / "mixture/kernels/tokens_1.cu";
  std::string wrong = read_file(source).value_or("");
  write_file(source, wrong.replace(wrong.find("1e-06F"), 6, "1e+06F"));
  EXPECT_TRUE(contains(succeeds(on_driver("emulated", {folder / "build/mixture/mixture_self_test"})).message(),
                       "exit 3\nWRONG"));
}

TEST_F(Bundle, PassesItsSelfTestOnTheGpu) {
  if (run_megaloom({"bench", model, "--device", "cuda"}).exit_code == static_cast<int>(Failure::kEnvironment))
    GTEST_SKIP() << "no Hopper GPU";
  ASSERT_NO_FATAL_FAILURE(build({"--device", "cuda"}));
  for (const char* test : {"dense/dense_self_test", "mixture/mixture_self_test", "conv/conv_self_test"})
    EXPECT_TRUE(succeeds({folder / "build" / test}));
}

}  // namespace
}  // namespace megaloom::test
