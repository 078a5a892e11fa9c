#include "profiler/measure/calibrate.h"

#include <Eigen/Cholesky>

#include "codegen/kernels.h"
#include "core/compile.h"
#include "core/support/error.h"
#include "core/support/files.h"
#include "core/support/log.h"
#include "core/support/parallel.h"
#include "core/support/statistics.h"
#include "profiler/simulator/simulator.h"

namespace megaloom {
namespace {

struct ProbeSet {
  int hidden;
  int layers;
  int batch;
  int context;
  std::vector<Knobs> variants;
};

std::vector<ProbeSet> probe_sets() {
  const Knobs counters = {{"signal", "counter"}};
  const Knobs large_pages = {{"page_kb", "32"}};
  return {{1024,
           8,
           1,
           128,
           {{}, counters, large_pages, {{"launch", "graph"}}, {{"scheduler", "dynamic"}}, {{"fusion", "off"}}}},
          {1024, 1, 1, 128, {{}}},
          {2048,
           4,
           1,
           128,
           {{}, counters, large_pages, {{"pages_in_flight", "1"}}, {{"pages_in_flight", "2"}}, {{"ring_pages", "4"}}}},
          {2048, 4, 1, 512, {{}}},
          {2048, 4, 1, 8192, {{}, {{"attention.splits", "2"}}}},
          {2048, 4, 8, 512, {{}, counters}},
          {4096, 2, 1, 128, {{}, counters}},
          {2048, 2, 64, 256, {{}}},
          {2048, 2, 128, 128, {{}}},
          {4096, 2, 128, 16, {{}, {{"gate_up.waves", "2"}}}}};
}

Workload probe_model(const ProbeSet& set) {
  return workload_from_config(
      "probe", fmt::format(R"({{"model_type": "qwen3", "vocab_size": 8192, "hidden_size": {}, "intermediate_size": {},
      "num_hidden_layers": {}, "num_attention_heads": {}, "num_key_value_heads": 8}})",
                           set.hidden, 3 * set.hidden, set.layers, std::max(set.hidden / 128, 16)));
}

/// In logarithms, as are the times that are fitted.
Eigen::VectorXd errors_of(const Calibration& card, const std::vector<Probe>& probes) {
  Eigen::VectorXd errors(std::ssize(probes));
  parallel_for(errors.size(), [&](int64_t index) {
    errors[index] = std::log(predict(probes[index].plan, card) / probes[index].measured_us);
  });
  return errors;
}

std::vector<Probe> run_probes(Backend& backend) {
  std::vector<Probe> probes;
  for (const ProbeSet& set : probe_sets()) {
    const Target target = {.workers = backend.machine().workers, .batch = set.batch, .context = set.context};
    for (const Knobs& knobs : set.variants) probes.push_back({compile(probe_model(set).graph, knobs, target)});
  }
  parallel_for(std::ssize(probes), [&](int64_t index) { build_for_gpu(probes[index].plan); });
  auto probe = probes.begin();
  for (const ProbeSet& set : probe_sets()) {
    const Workload workload = probe_model(set);
    const std::unique_ptr<Evaluator> evaluator = backend.evaluator(workload, probe->plan);
    for (const auto end = probe + std::ssize(set.variants); probe != end; ++probe)
      probe->measured_us = median(evaluator->time(probe->plan, INFINITY));
  }
  return probes;
}

}  // namespace

Calibration fit_calibration(Calibration card, const std::vector<Probe>& probes) {
  constexpr int kRounds = 8;
  constexpr double kNudge = 0.1;
  constexpr double kPull = 0.002;  // a doubling costs as much as an error of 3% in one probe
  constexpr auto kCount = static_cast<int64_t>(kFittedTimes.size());
  Eigen::VectorXd moved = Eigen::VectorXd::Zero(kCount);
  for (int round = 0; round < kRounds; ++round) {
    const Eigen::VectorXd errors = errors_of(card, probes);
    Eigen::MatrixXd slopes(errors.size(), kCount);
    for (int64_t index = 0; index < kCount; ++index) {
      Calibration nudged = card;
      nudged.*kFittedTimes.at(index).second *= std::exp(kNudge);
      slopes.col(index) = (errors_of(nudged, probes) - errors) / kNudge;
    }
    const Eigen::MatrixXd normal = slopes.transpose() * slopes + kPull * Eigen::MatrixXd::Identity(kCount, kCount);
    const Eigen::VectorXd step =
        0.7 * normal.ldlt().solve(-slopes.transpose() * errors - kPull * moved).cwiseMax(-0.5).cwiseMin(0.5);
    moved += step;
    for (int64_t index = 0; index < kCount; ++index) card.*kFittedTimes.at(index).second *= std::exp(step[index]);
  }
  return card;
}

double median_error(const Calibration& card, const std::vector<Probe>& probes) {
  const Eigen::VectorXd errors = (errors_of(card, probes).array().exp() - 1).abs();
  return median({errors.begin(), errors.end()});
}

Calibrated calibrate(Backend& gpu) {
  gpu.measure_read_rate();
  const Machine machine = gpu.machine();
  Calibration start = open_calibration("h200");
  start.name = machine.device;
  start.workers = machine.workers;
  start.memory_bytes = machine.free_bytes;
  start.bytes_per_ns = machine.bytes_per_us / 1e3;
  std::vector<Probe> probes = run_probes(gpu);
  const Calibration card = fit_calibration(start, probes);
  if (const auto kept = calibration_path(machine.device)) {
    make_folder(kept->parent_path());
    write_file(*kept, to_json(card));
    notice("tune on this GPU will use " + kept->string());
  }
  return {card, std::move(probes)};
}

}  // namespace megaloom
