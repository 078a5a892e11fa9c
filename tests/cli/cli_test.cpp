#include <nlohmann/json.hpp>

#include "core/support/files.h"
#include "tests/support/support.h"
#include "workloads/checkpoint/safetensors.h"

namespace megaloom::test {
namespace {

using Arguments = std::vector<std::string>;
using nlohmann::json;

struct Cli : testing::Test {
  Cli() {
    make_folder(model);
    write_file(model + "/config.json", tiny_config());
  }

  static json json_of(Arguments arguments) {
    arguments.emplace_back("--json");
    const Finished finished = run_megaloom(arguments);
    EXPECT_EQ(finished.exit_code, 0) << finished.errors;
    return json::parse(finished.output);
  }

  static void expect_exit(int code, const std::string& part, const Arguments& arguments) {
    const Finished finished = run_megaloom(arguments);
    EXPECT_EQ(finished.exit_code, code) << finished.errors;
    EXPECT_TRUE(contains(finished.errors, part));
    EXPECT_EQ(std::ranges::count(finished.errors, '\n'), 1) << finished.errors;
    EXPECT_EQ(finished.output, "");
  }

  TemporaryFolder folder;
  std::string model = folder / "it's a model";
};

TEST_F(Cli, DoctorGivesARemedyForWhatIsMissing) {
  const json checks = json_of({"CXX=no-such-compiler", "doctor"})["checks"];
  EXPECT_EQ(checks[0]["ok"], true);
  EXPECT_EQ(checks[1]["ok"], false);
  for (const json& check : checks) EXPECT_EQ(check["ok"], check["remedy"].get<std::string>().empty());
}

TEST_F(Cli, RoutingRecordedFromARunSetsTheFloorAndIsStoredApart) {
  write_file(model + "/config.json", tiny_config(with_experts()));
  const std::string file = folder / "routes.json";
  json_of({"run", model, "--device", "emulator", "--prompt-ids", "5", "--new-tokens", "1", "--save-routing", file});
  const json routes = json::parse(read_file(file).value_or(""))["routes"];
  ASSERT_EQ(routes.size(), 1);

  const Arguments shape = {model, "--target", "h100", "--batch", "8", "--routing"};
  const auto report = [&](Arguments command, const std::string& routing) {
    command.insert(command.end(), shape.begin(), shape.end());
    command.push_back(routing);
    return json_of(command);
  };
  const json recorded = report({"bench"}, file)["results"][0];
  EXPECT_EQ(recorded["routing"], "recorded");
  EXPECT_EQ(recorded["experts_touched"], 4);
  EXPECT_LT(recorded["floor_us"], report({"bench"}, "uniform")["results"][0]["floor_us"]);
  const json profile = report({"profile", "--set", "scheduler=dynamic"}, file);
  EXPECT_EQ(profile["expert_loads"]["layers.1.router_top"][routes[0][1][0].get<int>()], 8);
  EXPECT_GT(profile["breakdown_us"]["queue"], 0);

  const Arguments tune = {"tune", "--trials", "1", "--db", folder / "db"};
  for (const std::string& routing : {file, std::string("skewed")}) EXPECT_EQ(report(tune, routing)["trials"]["new"], 1);
  EXPECT_EQ(report(tune, file)["trials"]["reused"], 1);
}

TEST_F(Cli, RefusesRoutingThatDoesNotSuitTheModel) {
  expect_exit(2, "needs a model with experts", {"inspect", model, "--routing", "skewed"});
  expect_exit(2, "needs a whole language model", {"run", "moe-layer", "--prompt-ids", "1"});
  expect_exit(2, "no such file; give uniform, skewed", {"inspect", "moe-layer", "--routing", "zipf"});
  write_file(model + "/config.json", tiny_config(with_experts()));
  const std::map<std::string, std::string> complaints = {
      {R"({"version": 2})", "upgrade Megaloom"},
      {R"({"version": 1, "experts": 4})", "differs from the model's 8"},
      {R"({"version": 1, "experts": 8, "routes": []})", "is empty"},
      {R"({"version": 1, "experts": 8, "routes": [[[1, 2]]]})", "has 1 layers"},
      {R"({"version": 1, "experts": 8, "routes": [[[1, 2], [3]]]})", "must name 2 experts"},
      {R"({"version": 1, "experts": 8, "routes": [[[1, 2], [3, 3]]]})", "names an expert twice"},
      {R"({"version": 1, "experts": 8, "routes": [[[1, 2], [3, 8]]]})", "0 to 7"}};
  for (const auto& [text, complaint] : complaints) {
    write_file(folder / "routes.json", text);
    expect_exit(2, complaint, {"inspect", model, "--routing", folder / "routes.json"});
  }
  EXPECT_EQ(json_of({"inspect", model, "--routing", fixture("formats/v1.routing.json")})["experts"], 8);
}

TEST_F(Cli, InspectResolvesAPreset) {
  const json report = json_of({"inspect", "Llama-3.2-1B"});
  EXPECT_EQ(report["parameters"], 1235814400);
  EXPECT_EQ(report["head_dim"], 64);
  EXPECT_EQ(report["rope_theta"], 500000);
  EXPECT_NEAR(report["floor_us"].get<double>(), 774, 1);
}

TEST_F(Cli, CompileWritesEveryStageAndTheSameBytesTwice) {
  const json report = json_of({"compile", model, "-o", folder / "a", "--dump-ir"});
  EXPECT_EQ(report["operators"], 16);
  EXPECT_EQ(report["verified"], true);
  EXPECT_EQ(report["spill_bytes"], 0);
  EXPECT_GT(report["tasks"], report["operators"]);
  EXPECT_TRUE(contains(read_file(folder / "a/ir/6-fused-events.txt").value_or(""), "wait   layers.1.down"));
  json_of({"MEGALOOM_CACHE=" + (folder / "cold").string(), "compile", model, "-o", folder / "b"});
  for (const std::string name : {"plan.txt", "kernel.cu", "kernel.cubin"}) {
    EXPECT_EQ(read_file(folder / "a" / name).value_or("none"), read_file(folder / "b" / name));
  }
}

TEST_F(Cli, RunWritesTokensAndLogits) {
  for (const char* device : {"reference", "emulator"}) {
    const json report = json_of({"run", model, "--device", device, "--prompt-ids", "1,2,3", "--prompt-ids", "[08, 9]",
                                 "--new-tokens", "3", "--logits", folder / "logits"});
    EXPECT_EQ(report["tokens"].size(), 2);
    EXPECT_EQ(report["tokens"][1].size(), 3);
    EXPECT_EQ(SafetensorsFile(folder / "logits").tensors().at("logits.1").shape, (std::vector<int64_t>{3, 200}));
  }
}

TEST_F(Cli, BenchLabelsPredictions) {
  const json report = json_of({"bench", model, "--target", "h200", "--batch", "1,8", "--context", "64"});
  EXPECT_EQ(report["source"], "predicted");
  const json row = report["results"].at(1);
  EXPECT_EQ(row["batch"], 8);
  EXPECT_GT(row["median_us"], row["floor_us"]);
  EXPECT_GT(row["baselines"]["graph"], row["floor_us"]);
  EXPECT_TRUE(contains(row["replay"], R"(it'\''s a model')"));
}

TEST_F(Cli, TuneWithNoGpuPredictsSaysSoAndResumes) {
  const Arguments tune = {
      "CUDA_VISIBLE_DEVICES=", "tune", model, "--db", folder / "db", "--trials", "3", "--budget", "5m"};
  const Finished first = run_megaloom(tune);
  EXPECT_TRUE(contains(first.errors, "no GPU found"));
  EXPECT_TRUE(contains(first.output, "predicted"));
  EXPECT_FALSE(contains(first.output, "measured"));
  const json again = json_of(tune);
  EXPECT_EQ(again["trials"], json::parse(R"({"new": 0, "reused": 3, "failed": 0})"));
  EXPECT_LE(again["best"][0]["median_us"], again["best"][0]["baselines"]["default"]);
}

TEST_F(Cli, ProfileWritesReadsAndComparesTraces) {
  const json first = json_of({"profile", model, "--target", "h100", "-o", folder / "first", "--perfetto",
                              folder / "perfetto.json", "--csv", folder / "tasks.csv"});
  EXPECT_EQ(first["source"], "predicted");
  EXPECT_EQ(first["dropped"], 0);
  double total = 0;
  for (const json& part : first["breakdown_us"]) total += part.get<double>();
  EXPECT_NEAR(total, first["workers"].get<double>() * first["span_us"].get<double>(), 1e-6);
  EXPECT_EQ(json_of({"profile", folder / "first"}), first);
  EXPECT_TRUE(contains(read_file(folder / "perfetto.json").value_or(""), "(predicted)"));
  EXPECT_TRUE(contains(read_file(folder / "tasks.csv").value_or(""), "\npredicted,0,0,"));

  const Finished diff =
      run_megaloom({"profile", model, "--target", "h100", "--set", "o.signal=counter", "--diff", folder / "first"});
  EXPECT_TRUE(contains(diff.output, "o.signal: data -> counter"));
  std::filesystem::resize_file(folder / "first", 300);
  expect_exit(2, "cut off", {"profile", folder / "first"});
}

TEST_F(Cli, ProfileAdvisesAndAsksWhatIf) {
  const std::string slow = folder / "slow.trace";
  const json report = json_of({"profile", model, "--target", "h100", "--set", "signal=counter", "-o", slow});
  const json& first = report["advice"][0];
  EXPECT_EQ(first["set"], json::parse(R"({"signal": "data"})"));
  EXPECT_EQ(first["source"], "predicted");
  EXPECT_TRUE(std::ranges::any_of(report["causes"], [&](const json& cause) { return cause["advice"] == first; }));
  EXPECT_TRUE(contains(run_megaloom({"profile", slow}).output, "%  --set signal=data\n"));

  const json edited = json_of({"profile", slow, "--set", "signal=data", "--no-advice"});
  EXPECT_NEAR(edited["costs"]["predicted_us"].get<double>() - edited["span_us"].get<double>(), first["gain_us"], 1e-6);
  EXPECT_EQ(edited["advice"], nullptr);
  EXPECT_EQ(json_of({"profile", model, "--costs", slow, "--no-advice"}), edited);
  expect_exit(2, "hold only for its own step: batch 1, context 128",
              {"profile", model, "--costs", slow, "--batch", "2"});
  expect_exit(2, "has other operators", {"profile", "smollm2-135m", "--costs", slow});
  expect_exit(2, "no knob named 'nothing'", {"profile", slow, "--set", "nothing=1"});

  std::filesystem::remove_all(model);
  const Finished moved = run_megaloom({"profile", slow});
  EXPECT_TRUE(contains(moved.errors, "no advice"));
  EXPECT_TRUE(contains(moved.output, "over floor"));
}

TEST_F(Cli, BadInputGetsOneLineAndExitTwo) {
  expect_exit(2, "The emulator has 4 SMs",
              {"run", model, "--device", "emulator", "--prompt-ids", "1", "--set", "o.waves=99"});
  expect_exit(2, "name a command", {});
  expect_exit(2, "--frobnicate", {"inspect", model, "--frobnicate"});
  expect_exit(2, "the presets are", {"inspect", "no\nsuch"});
  expect_exit(2, "token id 200 is outside the vocabulary", {"run", model, "--prompt-ids", "1,200"});
  expect_exit(2, "'x' is not a whole number", {"run", model, "--prompt-ids", "1,x"});
  expect_exit(2, "past the model's limit of 4096", {"run", model, "--prompt-ids", "1", "--new-tokens", "5000"});
  expect_exit(2, "cannot be written", {"run", model, "--prompt-ids", "1", "--logits", folder / "no/such/file"});
  expect_exit(2, "past the model's limit of 4096", {"bench", model, "--target", "h100", "--context", "1,4097"});
  expect_exit(2, "a batch of 100000", {"bench", model, "--target", "h100", "--batch", "100000"});
  expect_exit(2, "--layers 3 is more than", {"inspect", model, "--layers", "3"});
  expect_exit(2, "int3 not in {fp8,int4,mxfp4,nvfp4}", {"inspect", model, "--quantize", "int3"});
  expect_exit(2, "int4 not in {bf16,fp8}", {"inspect", model, "--kv-cache", "int4"});
  expect_exit(2, "holds no formats; drop --quantize fp8", {"graph", model, "-o", folder / "x", "--quantize", "fp8"});
  expect_exit(2, "holds no formats; drop --kv-cache fp8", {"graph", model, "-o", folder / "x", "--kv-cache", "fp8"});
  expect_exit(2, "has its own shape, precision", {"profile", fixture("formats/v2.trace"), "--quantize", "fp8"});
  expect_exit(2, "choose from h100, h200, a100", {"bench", model, "--target", "v100"});
  expect_exit(2, "is not a time", {"tune", model, "--budget", "1x"});
  expect_exit(2, "need a --temperature", {"run", model, "--prompt-ids", "1", "--top-p", "0.5"});
  expect_exit(2, "of a model's checkpoint", {"run", model, "--prompt-ids", "1", "--logits", model + "/./config.json"});
  expect_exit(2, "already reads or writes", {"profile", model, "-o", folder / "x", "--csv", folder / "x"});
  write_file(folder / "requests", R"({"prompt_tokens": 5, "output_tokens": 5}
{"id": "huge", "input_len": 5000, "output_len": 1})");
  expect_exit(2, R"(requests:2 ("huge"): can never fit)", {"bench", model, "--requests", folder / "requests"});
  expect_exit(2, "need a --temperature", {"bench", model, "--requests", folder / "requests", "--top-k", "5"});
  expect_exit(2, "--temperature requires --requests", {"bench", model, "--temperature", "1"});
  expect_exit(2, "KNOB=VALUE", {"inspect", model, "--set", "signal"});
  expect_exit(2, "not a database", {"tune", model, "--target", "h100", "--db", model + "/config.json"});
}

TEST_F(Cli, AStepIsRefusedPastItsLimitEvenIfNoPromptFillsIt) {
  expect_exit(2, "--chunk is at most 2048", {"run", model, "--prompt-ids", "1", "--chunk", "2049"});
}

TEST_F(Cli, HeadlinesNameTheRanksAndOnlyADecodersContext) {
  const auto on_h200 = [](Arguments arguments) {
    arguments.insert(arguments.end(), {"--target", "h200"});
    return run_megaloom(arguments).output;
  };
  EXPECT_TRUE(contains(on_h200({"profile", model}), "at batch 1, context 128, predicted on H200 (4.60 TB/s)"));
  EXPECT_TRUE(contains(on_h200({"profile", "all-gather-gemm"}), "at batch 1, predicted on 2 x H200 (4.60 TB/s each)"));
  EXPECT_TRUE(contains(on_h200({"profile", model, "--devices", "0,0"}), "H200, shared by 2 ranks (4.60 TB/s)"));
  EXPECT_TRUE(contains(on_h200({"bench", "all-gather-gemm"}), "The ranks are on GPUs 0,1."));
  for (const char* command : {"bench", "profile"}) {
    EXPECT_TRUE(contains(on_h200({command, model}), "tokens/s"));
    EXPECT_FALSE(contains(on_h200({command, "all-gather-gemm"}), "tokens/s"));
  }
  EXPECT_TRUE(contains(on_h200({"inspect", "moe-layer"}), "At batch 1, on an H200"));
}

TEST_F(Cli, AMachineThatLacksSomethingGetsOneLineAndExitSix) {
  expect_exit(6, "NVIDIA driver", {"CUDA_VISIBLE_DEVICES=", "bench", model, "--device", "cuda"});
  expect_exit(6, "of memory and H100 has",
              {"bench", "qwen3-32b", "--target", "h100", "--batch", "8", "--context", "40000"});
  expect_exit(6, "set CXX", {"CXX=false", "run", fixture("models/qwen3"), "--device", "emulator", "--prompt-ids", "1"});
  const std::string mock = "LD_LIBRARY_PATH=" + (binary_folder() / "emulated").string();
  expect_exit(6, "; --device emulator", {"CUDA_VISIBLE_DEVICES=", "run", model, "--prompt-ids", "1"});
  expect_exit(6, "has compute capability 7.5", {mock, "MOCK_ARCH=75", "run", model, "--prompt-ids", "1"});
  expect_exit(6, "need Ampere, Ada, Hopper or Blackwell", {mock, "MOCK_ARCH=75", "tune", model, "--db", folder / "db"});
  write_file(model + "/config.json",
             tiny_config({{"hidden_size", "262144"}, {"intermediate_size", "262144"}, {"head_dim", "64"}}));
  for (const char* device : {"emulator", "reference"}) {
    expect_exit(6, "of memory", {"run", model, "--device", device, "--prompt-ids", "1"});
  }
}

}  // namespace
}  // namespace megaloom::test
