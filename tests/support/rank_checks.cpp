#include "tests/support/rank_checks.h"

#include "core/compile.h"
#include "core/support/text.h"
#include "manifest/error.h"
#include "validate/checker.h"

namespace megaloom::test {

namespace {

/// Shards of a checkpoint are cut on the host, and random ones on the device.
Workload with_stored_weights(Workload workload) {
  struct Stored : WeightSource {
    [[nodiscard]] abi::StoredWeight find(const std::string& name) const override {
      return stored_numbers(abi::Plane::kF32, std::as_bytes(std::span(values.at(name))));
    }
    std::map<std::string, std::vector<float>> values;
  };
  auto stored = std::make_shared<Stored>();
  for (const Tensor& tensor : workload.graph.tensors) {
    for (const WeightPart& part : tensor.parts) {
      stored->values[part.name].resize(part.rows * (tensor.shape.size() > 1 ? tensor.width() : 1));
      WeightSource().read(part, 1, stored->values[part.name]);
    }
  }
  workload.weights = stored;
  return workload;
}

}  // namespace

void expect_ranks_are_right(runtime::Device& device, KernelBuilder build, int which, bool has_peers) {
  struct Case {
    Workload workload;
    int ranks;
    int batch;
    Knobs knobs;
  };
  const Settings ragged = {{"vocab_size", "501"},
                           {"tie_word_embeddings", "true"},
                           {"attention_bias", "true"},
                           {"mlp_bias", "true"},
                           {"intermediate_size", "202"}};
  const Workload four_heads = tiny_model({{"num_key_value_heads", "4"}});
  const std::array<Case, kRankCases> cases = {{
      {with_stored_weights(tiny_model()), 2, 3, {}},
      {tiny_model(ragged), 2, 2, {{"launch", "barriers"}}},
      {tiny_model(with_experts()), 2, 20, {{"o_sum.steps", "2"}, {"transfer_workers", "1"}}},
      {four_heads, 4, 1, {{"down_sum.steps", "2"}, {"o.signal", "counter"}, {"o_sum_send.signal", "counter"}}},
      {four_heads.only_product(true), 2, 300, {{"transfer_workers", "1"}}},
      {four_heads.only_product(false), 4, 70, {}},
  }};
  auto [workload, ranks, batch, knobs] = cases.at(which);
  std::vector<int> devices(ranks);
  for (int rank = 0; rank < ranks && has_peers && which % 2 == 0; ++rank) devices[rank] = rank;
  knobs["devices"] = join(devices, ",");
  const Target target = {.workers = device.workers(), .arch = device.arch(), .batch = batch, .context = 70};
  EXPECT_NO_THROW(Checker(device, workload, target, build, knobs));
}

void expect_lost_ranks_are_named(runtime::Device& device, KernelBuilder build, const char* devices) {
  const Workload workload = tiny_model();
  const auto report = [](const std::function<void()>& work) -> std::string {
    try {
      work();
    } catch (const Error& error) {
      if (error.failure() == Failure::kHang) return error.what();
    }
    return "no hang";
  };
  Kernel kernel =
      build(compile(workload.graph, {{"devices", devices}}, {.workers = device.workers(), .arch = device.arch()}));
  Residence residence(device, kernel, *workload.weights, {1, 1});
  Session session(residence, workload.graph, kernel);
  const std::vector<int> tokens = session.step(std::vector<Row>(1));
  session.team().launch(1, 0, 1);
  EXPECT_EQ(report([&] { session.team().finish(); }), "on rank 0, the kernel hung: rank 1 never began the step");
  EXPECT_EQ(session.step(std::vector<Row>(1)), tokens) << "the ranks can be used again";

  // What was meant for rank 1 now goes to rank 0.
  std::ranges::find_if(kernel.manifest.tasks, [&](const abi::Task& task) {
    return task.sends && task.at[0] == 1 && kernel.manifest.operators[task.op].name == "layers.1.o_sum_send";
  })->at[0] = 0;
  Session starved(residence, workload.graph, kernel);
  const std::string message = report([&] { starved.step(std::vector<Row>(1)); });
  EXPECT_TRUE(contains(message, "on rank 1, "));
  EXPECT_TRUE(contains(message, "waited for in-data event layers.1.o_sum.parts"));
}

double share_of_sends_beside_products(const trace::Trace& trace) {
  std::vector<trace::Time> sends;
  trace::Time first = std::numeric_limits<trace::Time>::max();
  trace::Time last = 0;
  for (const trace::Span& span : trace.spans) {
    const trace::Operator& op = trace.operators[trace.tasks[span.task].op];
    if (op.tile == "send" && op.name.ends_with("rank0")) sends.push_back(span.picked_up + span.finished);
    if (op.name != "rank0/product") continue;
    first = std::min(first, span.ready());
    last = std::max(last, span.picked_up + span.finished);
  }
  return static_cast<double>(std::ranges::count_if(sends, [&](trace::Time end) { return end > first && end < last; })) /
         static_cast<double>(sends.size());
}

}  // namespace megaloom::test
