#include "profiler/measure/calibrate.h"

#include <fmt/core.h>

#include "codegen/nvrtc.h"
#include "core/compile.h"
#include "core/support/files.h"
#include "core/support/log.h"
#include "core/support/parallel.h"
#include "core/support/statistics.h"
#include "workloads/graph_file/graph_file.h"

namespace megaloom {
namespace {

// No probe has the shapes of a real model, so that those can show how well the fit carries over.

Workload decoder(int hidden, int head_dim, int kv_heads, int layers, const Precision& precision = {}, int experts = 0) {
  Workload workload = workload_from_config(
      "probe", fmt::format(R"({{"model_type": "{}", "vocab_size": 24576, "hidden_size": {}, "intermediate_size": {},
      "num_hidden_layers": {}, "head_dim": {}, "num_attention_heads": {}, "num_key_value_heads": {},
      "num_experts": {}, "num_experts_per_tok": 6, "moe_intermediate_size": 1024}})",
                           experts > 0 ? "qwen3_moe" : "qwen3", hidden, 3 * hidden, layers, head_dim, hidden / head_dim,
                           kv_heads, experts));
  apply(workload.precision = precision, workload.graph);
  return workload;
}

/// A feed-forward block, after `mixing`, which makes "mixed" of "x".
Workload program(const char* mixing) {
  const std::string text = fmt::format(R"({{"megaloom_graph": 1,
    "extents": [{{"name": "batch", "max": 1}}, {{"name": "length", "max": 64}}],
    "inputs": [{{"name": "x", "shape": ["batch", "length", 640]}}],
    "weights": [{{"name": "gain", "shape": [640]}}, {{"name": "a", "shape": [1920, 640]}}, {{"name": "b", "shape": [640, 1920]}}],
    "nodes": [{},
              {{"name": "up", "op": "linear", "inputs": ["mixed", "a"]}},
              {{"name": "active", "op": "gelu_tanh", "inputs": ["up"]}},
              {{"name": "down", "op": "linear", "inputs": ["active", "b"]}},
              {{"name": "y", "op": "add", "inputs": ["x", "down"]}}],
    "outputs": [{{"name": "y"}}]}})",
                                       mixing);
  return read_graph_file(JsonField::parse(text, "probe"), "probe", {});
}

constexpr const char* kNorm = R"({"name": "mixed", "op": "rms_norm", "inputs": ["x", "gain"]})";
constexpr const char* kAttention = R"({"name": "norm", "op": "layer_norm", "inputs": ["x", "gain", "gain"]},
    {"name": "heads", "op": "reshape", "inputs": ["norm"], "shape": ["batch", "length", 10, 64]},
    {"name": "attention", "op": "attention", "inputs": ["heads", "heads", "heads"]},
    {"name": "mixed", "op": "reshape", "inputs": ["attention"], "shape": ["batch", "length", -1]})";

struct ProbeSet {
  Workload workload;
  Target target;
  std::vector<Knobs> variants = {{}};
};

std::vector<ProbeSet> probe_sets() {
  const auto step = [](int batch, int context) { return Target{.batch = batch, .context = context}; };
  const auto prompt = [](int tokens) { return Target{.batch = tokens, .context = tokens, .sequences = 1}; };
  const Knobs counters = {{"signal", "counter"}};
  const Knobs balanced = {{"placement", "balanced"}};
  const auto in_flight = [](const char* stages) { return Knobs{{"pages_in_flight", stages}}; };
  const Workload large = decoder(3072, 128, 8, 8);
  const Workload small_heads = decoder(1536, 64, 8, 8);
  const Workload mixture = decoder(3072, 128, 4, 8, {}, 48);
  const Workload four_bits = decoder(3584, 128, 7, 8, {"int4"});
  const Workload eight_bits = decoder(3584, 128, 7, 8, {"fp8"});
  return {
      {decoder(768, 64, 4, 12), step(1, 448), {{}, balanced, counters, {{"attention.splits", "1"}}, in_flight("1")}},
      {decoder(896, 128, 7, 12),
       step(1, 128),
       {{},
        balanced,
        counters,
        in_flight("3"),
        {{"page_kb", "16"}},
        {{"launch", "graph"}},
        {{"scheduler", "dynamic"}},
        {{"fusion", "off"}}}},
      {decoder(896, 128, 7, 1), step(1, 128)},
      {large,
       step(1, 2048),
       {{},
        counters,
        in_flight("1"),
        in_flight("2"),
        in_flight("6"),
        {{"ring_pages", "4"}},
        {{"attention.splits", "2"}}}},
      {large, step(6, 512), {{}, counters}},
      {large, step(14, 768), {{}, in_flight("1")}},
      {large, step(48, 768), {{}, in_flight("1")}},
      {large, step(128, 128)},
      {large, prompt(256)},
      {four_bits, step(1, 512), {{}, in_flight("3")}},
      {four_bits, step(6, 512)},
      {four_bits, step(48, 256)},
      {four_bits, prompt(320)},
      {eight_bits, step(1, 512)},
      {eight_bits, step(48, 256)},
      {eight_bits, prompt(320)},
      {decoder(1536, 128, 4, 8, {.kv_cache = "fp8"}), step(48, 768)},
      {small_heads, step(15, 1536), {{}, counters}},
      {small_heads, step(24, 512)},
      {small_heads, prompt(384)},
      {small_heads, prompt(1024)},
      {mixture, step(1, 768), {{}, balanced}},
      {mixture, step(4, 256)},
      {mixture, step(96, 128)},
      {program(kNorm), {.batch = 1}},
      {program(kNorm), {.batch = 6}},
      {program(kAttention), {.batch = 8}},
      {program(kAttention), {.batch = 32}},
      {program(kAttention), {.batch = 64}}};
}

}  // namespace

std::vector<Probe> run_probes(Backend& gpu) {
  constexpr int kSteps = 3;
  std::vector<ProbeSet> sets = probe_sets();
  std::vector<Probe> probes;
  for (ProbeSet& set : sets) {
    set.target.workers = gpu.machine().workers;
    set.target.arch = gpu.machine().arch;
    for (const Knobs& knobs : set.variants)
      probes.push_back({compile_leniently(set.workload.graph, knobs, set.target)});
  }

  notice(fmt::format("compiling {} probes, with and without tracing, which takes some minutes", probes.size()));
  parallel_for(2 * std::ssize(probes), [&](int64_t index) {
    const Plan& plan = probes[index % std::ssize(probes)].plan;
    compile_cubin(plan, index >= std::ssize(probes) && plan.mode != LaunchMode::kGraph);
  });
  notice("timing the probes");
  auto probe = probes.begin();
  for (const ProbeSet& set : sets) {
    const std::unique_ptr<Evaluator> evaluator = gpu.evaluator(set.workload, probe->plan);
    for (const auto end = probe + std::ssize(set.variants); probe != end; ++probe) {
      probe->measured_us = median(evaluator->time(probe->plan, INFINITY));
      if (probe->plan.mode != LaunchMode::kGraph) probe->traced = evaluator->trace(probe->plan, {}, kSteps);
    }
  }
  return probes;
}

Calibrated calibrate(Backend& gpu) {
  gpu.measure_read_rate();
  const Machine machine = gpu.machine();
  Calibration start = calibration_for(machine.device, machine.arch);
  start.arch = machine.arch;
  start.is_calibrated = true;
  start.name = machine.device;
  start.workers = machine.workers;
  start.memory_bytes = machine.free_bytes;
  start.bytes_per_ns = machine.bytes_per_us / 1e3;
  std::vector<Probe> probes = run_probes(gpu);
  notice("fitting the simulator to them");
  const Calibration card = fit_calibration(start, probes);
  if (const auto kept = calibration_path(machine.device)) {
    make_folder(kept->parent_path());
    write_file(*kept, to_json(card));
    notice("tune on this GPU will use " + kept->string());
  }
  return {card, std::move(probes)};
}

}  // namespace megaloom
