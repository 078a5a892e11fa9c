#include "tests/support/kernel_checks.h"

#include "core/compile.h"
#include "manifest/error.h"
#include "validate/checker.h"
#include "validate/session.h"

namespace megaloom::test {

std::vector<Generated> generate_on(runtime::Device& device, KernelBuilder build, const Workload& workload,
                                   const Knobs& knobs, const GenerationRequest& request) {
  const Target target = {.workers = device.workers(),
                         .arch = device.arch(),
                         .batch = std::min(static_cast<int>(request.prompts.size()), kMmaTokens),
                         .context = static_cast<int>(request.context())};
  const Kernel kernel = build(compile(workload.graph, knobs, target));
  Residence residence(device, kernel, *workload.weights, {target.batch, target.context});
  Session session(residence, workload.graph, kernel);
  return generate(session, target.batch, request);
}

void expect_lost_signals_are_named(runtime::Device& device, KernelBuilder build) {
  const Workload workload = tiny_model();
  const auto hang_report = [&](const char* signal) -> std::string {
    Kernel kernel =
        build(compile(workload.graph, {{"signal", signal}}, {.workers = device.workers(), .arch = device.arch()}));
    abi::Task& victim = *std::ranges::find_if(kernel.manifest.tasks, [&](const abi::Task& task) {
      return task.op >= 0 && kernel.manifest.operators[task.op].name == "layers.1.o" && task.at[0] == 1;
    });
    victim.notifies = 0;
    victim.at[0] = 0;  // so its share of the payload is never written
    Residence residence(device, kernel, *workload.weights, {1, 1});
    Session session(residence, workload.graph, kernel);
    try {
      session.step(std::vector<Row>(1));
    } catch (const Error& error) {
      if (error.failure() == Failure::kHang) return error.what();
    }
    return "no hang";
  };
  const std::string counter = hang_report("counter");
  EXPECT_TRUE(contains(counter, "on SM "));
  EXPECT_TRUE(contains(counter, "task layers.1.gate_up(0) waited for event layers.1.o[0], which expected"));
  EXPECT_TRUE(contains(hang_report("data"), "task layers.1.gate_up(0) waited for in-data event layers.1.o"));
  EXPECT_EQ(generate_on(device, build, workload, {}, {{{1}}, 2})[0].tokens.size(), 2) << "the device is still usable";
}

void expect_one_plan_fits_every_context(runtime::Device& device, KernelBuilder build) {
  const Workload workload = tiny_model({{"head_dim", "128"}, {"num_key_value_heads", "1"}});
  const Target target = {.workers = device.workers(), .arch = device.arch(), .batch = 2, .context = 128};
  const Plan plan = compile(workload.graph, {{"signal", "data"}}, target);
  ASSERT_EQ(std::ranges::count(plan.grids, "attention_splits", &TaskGrid::role), 2);
  const Kernel kernel = build(plan);
  Residence residence(device, kernel, *workload.weights, {2, 1024});
  residence.seed_cache(workload.graph, 1);
  Session splitting(residence, workload.graph, kernel);
  Session whole(residence, workload.graph, build(compile(workload.graph, {{"signal", "counter"}}, target)));
  for (const int position : {5, 191, 192, 900, 300, 17, 1000, 255, 256, 600}) {
    const std::vector<Row> rows = {{0, position, position % 200}, {1, position / 3, 7}};
    splitting.step(rows);
    whole.step(rows);
    for (const int row : {0, 1}) EXPECT_LT(relative_error(splitting.logits(row), whole.logits(row)), 0.02) << position;
  }
}

void expect_bad_rows_harm_nothing(runtime::Device& device, KernelBuilder build) {
  const Workload workload = tiny_model();
  for (const int batch : {3, 16, 40}) {
    const Kernel kernel =
        build(compile(workload.graph, {}, {.workers = device.workers(), .arch = device.arch(), .batch = batch}));
    Residence residence(device, kernel, *workload.weights, {3, 40});
    residence.seed_cache(workload.graph);
    Session session(residence, workload.graph, kernel);
    const auto whole_cache = [&] {
      std::vector<std::byte> bytes(residence.cache().buffer().bytes());
      device.download(residence.cache().buffer().address(), bytes);
      return bytes;
    };
    std::vector<Row> rows = {{0, 30, 5}, {2, 7, 6}};
    session.step(rows);
    const std::vector<float> logits = session.logits(1);
    const std::vector<std::byte> cache = whole_cache();

    rows.insert(rows.begin() + 1, Row());
    const auto expect_harmless = [&](const Row& row, const std::string& complaint) {
      rows[1] = row;
      const auto step = [&] { session.step(rows); };
      if (complaint.empty()) {
        step();
      } else {
        EXPECT_TRUE(refuses("row 1 of a step has " + complaint, step));
      }
      EXPECT_LT(relative_error(session.logits(2), logits), 0.01) << complaint;
      EXPECT_TRUE(whole_cache() == cache) << complaint;
    };
    expect_harmless({1, 3, -1}, "token id -1");
    expect_harmless({1, 3, 200}, "token id 200");
    expect_harmless({1, -2, 1}, "position -2");
    expect_harmless({1, 1 << 20, 1}, "position 1048576");
    expect_harmless({3, 3, 1}, "sequence id 3");
    expect_harmless({-1, -1, -1}, "");  // padding
    const abi::PageTable& table = residence.cache().view().table;
    for (const int page : {-1, 1 << 30}) {
      device.upload(runtime::address_of(table.table + table.table_stride), std::as_bytes(std::span(&page, 1)));
      expect_harmless({1, 3, 1}, "page " + std::to_string(page));
    }
  }
}

}  // namespace megaloom::test
