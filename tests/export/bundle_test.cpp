#include "codegen/kernels.h"
#include "core/compile.h"
#include "emulator/emulated_device.h"
#include "export/export.h"
#include "profiler/simulator/calibration.h"
#include "runtime/device/cuda_device.h"
#include "tests/gpu/gpu.h"
#include "tests/support/graphs.h"
#include "tests/support/recordings.h"
#include "validate/session.h"
#include "workloads/checkpoint/safetensors.h"

namespace megaloom::test {
namespace {

struct Bundle : Replayed {
  static testing::AssertionResult succeeds(const Arguments& command) {
    const Finished finished = run_process(command).value_or(Finished{-1});
    return testing::AssertionResult(finished.exit_code == 0) << "exit " << finished.exit_code << "\n"
                                                             << finished.output << finished.errors;
  }

  void export_models(const Arguments& card, const Arguments& dense, const Arguments& mixture) const {
    write_file(folder / "mixture.json", tiny_config(with_experts()));
    for (auto [command, more] :
         {std::pair(Arguments{"export", weights, "--batch", "2", "--chunk", "16", "--prefix", "dense", "-o",
                              exported / "dense"},
                    dense),
          std::pair(Arguments{"export", folder / "mixture.json", "-o", exported / "mixture"}, mixture)}) {
      command.insert(command.end(), card.begin(), card.end());
      command.insert(command.end(), more.begin(), more.end());
      json_of(command);
    }
  }

  /// A dense model, a mixture and a program.
  void export_all(const Arguments& card) const {
    export_models(card, {}, {"--chunk", "16"});
    json_of({"export", example_graph("short_conv/short_conv.json"), "--batch", "7", "--prefix", "program", "-o",
             exported / "program", card[0], card[1]});
  }

  void write_tiny_checkpoint() {
    std::map<std::string, std::vector<float>> values;
    std::map<std::string, TensorEntry> entries;
    for (const Workload workload = tiny_model(); const Tensor& tensor : workload.graph.tensors) {
      for (const WeightPart& part : tensor.parts) {
        values[part.name].resize(part.rows * (tensor.shape.size() > 1 ? tensor.width() : 1));
        WeightSource().read(part, 1, values[part.name]);
        entries[part.name] = {"F32", part.shape, std::as_bytes(std::span(values[part.name]))};
      }
    }
    weights = folder / "tiny";
    make_folder(weights);
    write_file(weights + "/config.json", tiny_config());
    write_safetensors(weights + "/model.safetensors", entries);
  }

  /// The same on two ranks. Those of the mixture always share a GPU.
  void export_ranks(const Arguments& card, const Calibration& planned, const char* devices) {
    write_tiny_checkpoint();  // the fixture's one KV head cannot be divided
    export_models(card, {"--devices", devices}, {"--devices", "0,0", "--chunk", "1"});
    const Workload product = tiny_model().only_product(true);
    const Buckets buckets =
        plan_bundle(product, {{"devices", devices}}, {.workers = planned.workers}, planned, kUsualStepTokens);
    write_bundle(exported / "program", bundle_files(product, buckets, "program"), false);
  }

  /// Builds all three, and the first two into one C program, as a serving team would. It takes over only the files that
  /// differ from an earlier export's, so that a second build is short.
  void build() {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(exported)) {
      const std::filesystem::path place = folder / entry.path().lexically_relative(exported);
      if (entry.is_directory()) make_folder(place);
      if (entry.is_regular_file() && read_file(entry) != read_file(place))
        write_file(place, read_file(entry).value_or(""));
    }
    std::filesystem::remove_all(exported);
    std::filesystem::copy_file(fixture("../export/client.c"), folder / "client.c",
                               std::filesystem::copy_options::skip_existing);
    write_file(folder / "CMakeLists.txt", R"(cmake_minimum_required(VERSION 3.21)
project(client C)
set(CMAKE_C_FLAGS "-std=c11 -pedantic -Wall -Werror")
add_subdirectory(dense)
add_subdirectory(mixture)
add_subdirectory(program)
add_executable(client client.c)
target_link_libraries(client dense_static mixture_static)
)");
    ASSERT_TRUE(succeeds({"cmake", "-S", folder / "", "-B", folder / "build", "-G", "Ninja", "-DCMAKE_UNITY_BUILD=ON",
                          "-DCMAKE_UNITY_BUILD_BATCH_SIZE=0",
                          std::string("-DCUDA_DRIVER_INCLUDE_DIR=") + MEGALOOM_CUDA_HEADERS}));
    ASSERT_TRUE(succeeds({"cmake", "--build", folder / "build"}));
  }

  [[nodiscard]] Arguments on_driver(const Arguments& command, const char* sms = "4") const {
    Arguments all = {"env", "LD_LIBRARY_PATH=" + (binary_folder() / "emulated").string(),
                     std::string("MOCK_SMS=") + sms,
                     fmt::format("MOCK_BUNDLES={0}dense:{0}mixture:{0}program", (folder / "").string())};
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

    write_file(folder / "sharded/config.json", read_file(weights + "/config.json").value_or(""));
    make_folder(folder / "other_epsilon");
    write_safetensors(folder / "other_epsilon/model.safetensors", whole.tensors());
    nlohmann::json config = nlohmann::json::parse(read_file(weights + "/config.json").value_or(""));
    config["rms_norm_eps"] = 0.125;
    write_file(folder / "other_epsilon/config.json", config.dump());

    auto more = whole.tensors();
    more["model.layers.9.mlp.up_proj.weight"] = more.begin()->second;
    write_safetensors(folder / "deeper", more);
    auto turned = whole.tensors();
    std::ranges::reverse(turned.at("model.layers.0.mlp.up_proj.weight").shape);
    write_safetensors(folder / "turned", turned);
    const std::string bytes = read_file(whole.path()).value_or("");
    write_file(folder / "cut", bytes.substr(0, bytes.size() / 2));
    write_file(folder / "nested", std::string("\xFF\0\0\0\0\0\0\0{\"__metadata__\":", 24) + std::string(300, '['));
    return {folder / "sharded/0",     "lack",           folder / "deeper", "uses model.layers.9",
            folder / "cut",           "cut off",        folder / "nested", "64 levels",
            folder / "missing",       "cannot be read", folder / "turned", "shape",
            folder / "other_epsilon", "rms_norm_eps"};
  }

  [[nodiscard]] Arguments emulated_card() const {
    write_file(folder / "card.json", to_json(small_card));
    return {"--target", folder / "card.json"};
  }

  /// Runs the client, which writes three steps' logits, and holds those against the workbench's.
  void expect_client_matches(Arguments command, const Knobs& knobs) const {
    const Arguments checkpoints = write_checkpoints();
    command.insert(command.end(), {folder / "build/client", folder / "sharded", folder / "logits"});
    command.insert(command.end(), checkpoints.begin(), checkpoints.end());
    EXPECT_TRUE(succeeds(on_driver(command)));

    const Workload workload = open_workload(weights);
    const auto device = emulator::make_device(small_card.workers);
    const Kernel kernel =
        build_for_emulator(compile(workload.graph, knobs, {.workers = small_card.workers, .context = 128}));
    Residence residence(*device, kernel, *workload.weights, {1, 3});
    Session session(residence, workload.graph, kernel);
    std::string expected;
    for (int position = 0; position < 3; ++position) {
      session.step(std::vector<Row>{{0, position, 5 + position}});
      const std::vector<float> logits = session.logits(0);
      expected.append(reinterpret_cast<const char*>(logits.data()), sizeof(float) * logits.size());
    }
    EXPECT_TRUE(read_file(folder / "logits") == expected) << "the logits are not the workbench's, bit for bit";
  }

  [[nodiscard]] std::string self_test(const std::string& name) const {
    return folder / "build" / name / (name + "_self_test");
  }

  [[nodiscard]] bool has_gpu() const {
    return run_megaloom({"bench", model, "--device", "cuda"}).exit_code != static_cast<int>(Failure::kEnvironment);
  }

  std::filesystem::path exported = folder / "exported";
  std::string weights = fixture("models/qwen3");
  Calibration small_card = [] {
    Calibration card = open_calibration("h100");
    card.workers = 4;
    return card;
  }();
};

TEST_F(Bundle, BuildsAloneAndRunsFromCAsTheWorkbenchDoesWithAndWithoutRanks) {
  export_all(emulated_card());
  ASSERT_NO_FATAL_FAILURE(build());
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "a program without the sanitizer cannot load the emulated driver";
#endif
  expect_client_matches({}, {});
  const std::string client = folder / "build/client";
  EXPECT_TRUE(succeeds(on_driver({client, "need sm_90a with 4 SMs"}, "3")));
  EXPECT_TRUE(succeeds(on_driver({"MOCK_ARCH=80", client, "is sm_80 with 4"})));

  for (const char* name : {"dense", "mixture", "program"}) EXPECT_TRUE(succeeds(on_driver({self_test(name)})));
  const std::filesystem::path source = folder / "mixture/kernels/tokens_1.cu";
  std::string wrong = read_file(source).value_or("");
  write_file(source, wrong.replace(wrong.find("1e-06F"), 6, "1e+06F"));
  EXPECT_TRUE(contains(succeeds(on_driver({self_test("mixture")})).message(), "exit 3\nWRONG"));

  // With ranks: on a GPU each, and then on a share of one.
  export_ranks(emulated_card(), small_card, "0,1");
  ASSERT_NO_FATAL_FAILURE(build());
  expect_client_matches({"MOCK_GPUS=2", "MOCK_LINKED=1"}, {{"devices", "0,1"}});
  EXPECT_TRUE(succeeds(on_driver({"MOCK_GPUS=2", client, "no peer access"})));
  for (const char* name : {"dense", "program"})
    EXPECT_TRUE(succeeds(on_driver({"MOCK_GPUS=2", "MOCK_LINKED=1", self_test(name)})));
  EXPECT_TRUE(contains(succeeds(on_driver({self_test("dense")})).message(), "exit 6\nerror: cannot open GPU 1"));

  EXPECT_TRUE(succeeds(on_driver({self_test("mixture")})));
  EXPECT_TRUE(contains(succeeds(on_driver({self_test("mixture")}, "3")).message(),
                       "exit 6\nerror: these kernels need sm_90a with 4 SMs"));

  // With narrow weights and a narrow cache.
  json_of({"export", folder / "mixture.json", "--quantize", "fp8", "--kv-cache", "fp8", "--chunk", "16", "--target",
           folder / "card.json", "-o", exported / "mixture"});
  ASSERT_NO_FATAL_FAILURE(build());
  EXPECT_TRUE(succeeds(on_driver({self_test("mixture")})));
}

TEST_F(Bundle, ServesRandomTrafficFromCWithNoBuildOfItsOwn) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "a program without the sanitizer cannot load the emulated driver";
#endif
  write_file(folder / "small.json", tiny_config({{"hidden_size", "64"}, {"intermediate_size", "64"}}));
  const Arguments card = emulated_card();
  json_of({"export", folder / "small.json", "--batch", "8", "--chunk", "32", "--set", "kv_page=8", "-o",
           folder / "dense", card[0], card[1]});
  const Arguments traffic = {"MOCK_BUNDLES=" + (folder / "dense").string(), binary_folder() / "megaloom-traffic",
                             folder / "dense", "24"};
  EXPECT_TRUE(succeeds(on_driver(traffic)));

  write_file(folder / "dense/kernels/tokens_1.cubin", "of another export");
  EXPECT_TRUE(contains(succeeds(on_driver(traffic)).message(), "tokens_1.cubin is damaged"));
}

TEST_F(Bundle, PassesItsSelfTestOnTheGpu) {
  if (!is_gpu_required() && !has_gpu()) GTEST_SKIP() << "no GPU";
  export_all({"--device", "cuda"});
  ASSERT_NO_FATAL_FAILURE(build());
  for (const char* name : {"dense", "mixture", "program"}) EXPECT_TRUE(succeeds({self_test(name)}));
}

TEST_F(Bundle, PassesItsSelfTestWithRanksOnTheGpu) {
  if (!is_gpu_required() && !has_gpu()) GTEST_SKIP() << "no GPU";
  export_ranks({"--device", "cuda"}, small_card, runtime::CudaDevice::count() > 1 ? "0,1" : "0,0");
  ASSERT_NO_FATAL_FAILURE(build());
  for (const char* name : {"dense", "mixture", "program"}) EXPECT_TRUE(succeeds({self_test(name)}));
}

}  // namespace
}  // namespace megaloom::test
