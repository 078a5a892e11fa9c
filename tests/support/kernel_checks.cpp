#include "tests/support/kernel_checks.h"

#include "core/compile.h"
#include "manifest/error.h"

namespace megaloom::test {

std::vector<Generated> generate_on(runtime::Device& device, KernelBuilder build, const Workload& workload,
                                   const Knobs& knobs, const GenerationRequest& request) {
  const Target target = {.workers = device.workers(),
                         .batch = std::min(static_cast<int>(request.prompts.size()), kMaxNarrowBatch),
                         .context = static_cast<int>(request.context())};
  const Kernel kernel = build(compile(workload.graph, knobs, target));
  Residence residence(device, kernel, *workload.weights, {target.batch, target.context});
  Session session(residence, workload.graph, kernel);
  return generate(session, target.batch, request);
}

void expect_lost_signals_are_named(runtime::Device& device, KernelBuilder build) {
  const Workload workload = tiny_model();
  const auto hang_report = [&](const char* signal) -> std::string {
    Kernel kernel = build(compile(workload.graph, {{"signal", signal}}, {.workers = device.workers()}));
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

}  // namespace megaloom::test
