#include "codegen/emit.h"
#include "codegen/host_compiler.h"
#include "core/compile.h"
#include "core/ir/print.h"
#include "core/support/files.h"
#include "core/verify/verify.h"
#include "emulator/emulated_device.h"
#include "manifest/error.h"
#include "profiler/measure/profile.h"
#include "tests/support/rank_checks.h"
#include "tests/support/traces.h"

namespace megaloom::test {
namespace {

struct RankedKernel : testing::TestWithParam<int> {};

TEST_P(RankedKernel, MatchesTheUnshardedReference) {
  expect_ranks_are_right(*emulator::make_device(), build_for_emulator, GetParam(), true);
}

INSTANTIATE_TEST_SUITE_P(Cases, RankedKernel, testing::Range(0, kRankCases));

TEST(Ranks, EndEachOtherWithAMessage) {
  for (const char* devices : {"0,0", "0,1"})
    expect_lost_ranks_are_named(*emulator::make_device(), build_for_emulator, devices);
}

TEST(Ranks, HoldOnlyTheirShard) {
  const Graph graph = open_workload("qwen3-8b").cut(1).graph;
  const auto bytes = [&](const Knobs& knobs) {
    return static_cast<double>(compile(graph, knobs, {}).memory.weight_bytes);
  };
  EXPECT_NEAR(bytes({{"devices", "0,1,2,3"}}) / bytes({}), 0.25, 0.001);
}

TEST(Ranks, AreVerifiedTogether) {
  const Plan plan = compile(tiny_model().graph, {{"devices", "0,1"}, {"signal", "counter"}}, {.workers = 3});
  EXPECT_TRUE(contains(print_event_tensors(plan), "layers.0.o_sum.parts: [2 ranks] events, counter"));
  const auto id_of = [&](const std::string& name) { return plan.graph.find(name).tensor; };

  // Within one rank this would be safe: only the other rank can come too early.
  Plan shared = plan;
  shared.memory.tensors[id_of("layers.0.o_sum.parts")].offset = plan.memory.tensors[id_of("layers.0.qkv")].offset;
  EXPECT_TRUE(contains(find_flaw(shared).value_or(""), "may overwrite rank"));

  Plan silent = plan;
  std::ranges::find_if(silent.tasks, [&](const Task& task) {
    return plan.grids[task.grid].sent_bytes > 0 && task.at[0] == 1;
  })->notifies.clear();
  EXPECT_TRUE(
      contains(find_flaw(silent).value_or(""), "event rank1/embed_sum.parts[0] expects 2 notifications and gets 0"));
}

TEST(Ranks, RefuseWhatTheyCannotShare) {
  const auto sharded = [](const Settings& changes, const char* devices, Knobs knobs = {}) {
    knobs["devices"] = devices;
    return [=] { compile(tiny_model(changes).graph, knobs, {}); };
  };
  EXPECT_TRUE(refuses("3 ranks cannot evenly divide 2 KV heads", sharded({}, "0,1,2")));
  EXPECT_TRUE(refuses("gate_proj.weight's rows of 333", sharded({{"intermediate_size", "333"}}, "0,1")));
  EXPECT_TRUE(refuses("vocabulary of 8 is too small", sharded({{"vocab_size", "8"}}, "0,1")));
  EXPECT_TRUE(refuses("knob launch", sharded({}, "0,1", {{"launch", "graph"}})));
  for (const char* devices : {"0,0,1,1", "0", "0,", "a,b", "0,-1"})
    EXPECT_TRUE(refuses("devices cannot be", sharded({}, devices)));
  EXPECT_EQ(run_megaloom({"inspect", "qwen3-0.6b", "--tp", "4", "--devices", "0,1"}).exit_code, 2);

  const TemporaryFolder folder;
  write_file(folder / "tiny.json", tiny_config());
  const Finished apart =
      run_megaloom({"LD_LIBRARY_PATH=" + (binary_folder() / "emulated").string(), "MOCK_GPUS=2", "MOCK_BUNDLES=", "run",
                    folder / "tiny.json", "--devices", "1,0", "--prompt-ids", "1"});
#ifndef __SANITIZE_ADDRESS__
  EXPECT_EQ(apart.exit_code, 6);
  EXPECT_TRUE(contains(apart.errors, "GPU 0 has no peer access with atomics to GPU 1"));
#endif
}

TEST(Ranks, ShareOneTraceInWhichNoTaskIsEarly) {
  const auto device = emulator::make_device();
  const Workload workload = tiny_model();
  const Plan plan = compile(workload.graph, {{"devices", "0,0"}, {"signal", "counter"}},
                            {.workers = device->workers(), .arch = device->arch(), .context = 2});
  const trace::Trace trace = run_traced(*device, workload, plan, compile_for_emulator(emit_source(plan, true)).image,
                                        2 * static_cast<int>(plan.tasks.size()))
                                 .trace;
  ASSERT_EQ(trace.spans.size(), 2 * plan.tasks.size());
  std::vector<trace::Time> fired(trace.events.size());
  for (const trace::Span& span : trace.spans) {
    EXPECT_TRUE(trace.task_name(span.task).starts_with(fmt::format("rank{}/", span.worker / 2)));
    for (const std::uint32_t event : trace.notifies(span.task))
      fired[event] = std::max(fired[event], span.picked_up + span.finished);
  }
  for (const trace::Span& span : trace.spans) {
    for (const std::uint32_t event : trace.waits(span.task))
      EXPECT_GE(span.ready(), fired[event]) << trace.task_name(span.task);
  }
  EXPECT_EQ(trace.worker_name(3), "rank 1 SM 1");
}

TEST(Ranks, ArePredictedToOverlapTransfersWithTheProductAndToFeelTheirLinks) {
  for (const char* preset : {"gemm-reduce-scatter", "all-gather-gemm"}) {
    const Workload workload = open_workload(preset);
    const Plan plan = compile(workload.graph, {{"devices", "0,1,2,3"}, {"transfer_workers", "6"}}, {.batch = 4096});
    const trace::Trace trace = profile(*open_simulator("h100"), workload, plan, 1);
    EXPECT_GT(share_of_sends_beside_products(trace), 0.5) << preset;
    EXPECT_GT(profile(*open_simulator("h100", {.bytes_per_ns = 25}), workload, plan, 1).steps[0].end,
              2 * trace.steps[0].end);
    const Plan apart = compile(workload.graph, {{"devices", "0,1,2,3"}, {"launch", "barriers"}}, {.batch = 4096});
    EXPECT_EQ(share_of_sends_beside_products(profile(*open_simulator("h100"), workload, apart, 1)), 0) << preset;
  }
}

}  // namespace
}  // namespace megaloom::test
