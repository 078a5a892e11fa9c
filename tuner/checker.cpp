#include "tuner/checker.h"

#include <cmath>
#include <random>
#include <utility>

#include "core/compile.h"
#include "core/support/error.h"
#include "runtime/nvtx_range.h"

namespace megaloom {
namespace {

constexpr int kSteps = 3;
constexpr int kReferenceLayers = 2;

/// Rounding to bfloat16 adds up like a random walk over the layers. Unrelated logits differ by 1.4.
double tolerance(const Workload& workload) { return 0.02 * std::sqrt(workload.config.layers() + 1); }

/// The last step ends at the target's context. Where it has more tokens than sequences, they are chunks of prompts.
std::vector<std::vector<Row>> make_steps(const Target& target, int64_t vocabulary) {
  std::minstd_rand random(1);
  const int sequences = target.sequence_count();
  const int longest = static_cast<int>(ceil_div(target.batch, sequences));
  std::vector<std::vector<Row>> steps;
  for (int later = std::min(kSteps, target.context / longest) - 1; later >= 0; --later) {
    std::vector<Row>& rows = steps.emplace_back();
    for (int sequence = 0; sequence < sequences; ++sequence) {
      const int chunk = (target.batch + sequence) / sequences;
      for (int left = chunk; left > 0; --left) {
        rows.push_back({sequence, target.context - later * chunk - left, static_cast<int>(random() % vocabulary)});
      }
    }
  }
  return steps;
}

/// The logits of every step: of each sequence's last row, and of every 16th.
std::vector<std::vector<float>> run_steps(Decoder& decoder, const std::vector<std::vector<Row>>& steps) {
  std::vector<std::vector<float>> all;
  for (const std::vector<Row>& rows : steps) {
    const std::vector<int> best = decoder.step(rows);
    for (int row = 0; row < std::ssize(rows); ++row) {
      if (row % 16 != 0 && row + 1 < std::ssize(rows) && rows[row + 1].sequence == rows[row].sequence) continue;
      const std::vector<float>& logits = all.emplace_back(decoder.logits(row));
      if (std::ranges::max_element(logits) - logits.begin() == best[row]) continue;
      throw WrongResult("the kernel chose token {}, which does not have the largest logit", best[row]);
    }
  }
  return all;
}

void compare(const std::vector<std::vector<float>>& actual, const std::vector<std::vector<float>>& expected,
             double allowed, const char* oracle) {
  for (std::size_t row = 0; row < actual.size(); ++row) {
    const double error = relative_error(actual[row], expected[row]);
    if (error <= allowed) continue;
    throw WrongResult("the logits differ from those of {} by {:.2g}, and {:.2g} is allowed", oracle, error, allowed);
  }
}

void hold_against_reference(launcher::Device& device, const Workload& workload, const Target& target,
                            KernelBuilder build, const Knobs& base, const std::vector<std::vector<Row>>& steps) {
  const Kernel kernel = build(compile(workload.graph, base, target));
  Residence residence(device, kernel, *workload.weights, launcher::CacheSize{target.sequence_count(), target.context});
  residence.seed_cache();
  Reference reference(workload.graph, *workload.weights);
  int shared = -1;
  for (const Row& row : steps.front()) {
    if (std::exchange(shared, row.sequence) != row.sequence) share_past(residence, reference, workload.graph, row);
  }
  Session session(residence, workload.graph, kernel);
  compare(run_steps(session, steps), run_steps(reference, steps), tolerance(workload), "the reference");
}

}  // namespace

Checker::Checker(launcher::Device& device, const Workload& workload, const Target& target, KernelBuilder build,
                 const Knobs& base)
    : workload_(workload), steps_(make_steps(target, workload.config.vocabulary)) {
  const NvtxRange range("load and hold against the reference");
  const Plan plan = compile(workload.graph, base, target);
  require_memory(plan.device_bytes(), device.free_bytes(), device.name());
  hold_against_reference(device, workload.cut(kReferenceLayers), target, build, base, steps_);
  const Kernel kernel = build(plan);
  residence_ = std::make_unique<Residence>(device, kernel, *workload.weights,
                                           launcher::CacheSize{target.sequence_count(), target.context});
  expected_ = logits_of(*open(kernel));
}

std::unique_ptr<Session> Checker::admit(Kernel kernel) {
  std::unique_ptr<Session> session = open(std::move(kernel));
  compare(logits_of(*session), expected_, tolerance(workload_), "the default plan");
  return session;
}

std::unique_ptr<Session> Checker::open(Kernel kernel) {
  return std::make_unique<Session>(*residence_, workload_.graph, std::move(kernel));
}

std::vector<std::vector<float>> Checker::logits_of(Session& session) {
  const NvtxRange range("check");
  residence_->seed_cache();  // or an earlier kernel's rows would stand in for missing ones
  return run_steps(session, steps_);
}

void share_past(Residence& residence, Reference& reference, const Graph& graph, const Row& row) {
  for (TensorId tensor = 0; tensor < std::ssize(graph.tensors); ++tensor) {
    if (graph.tensors[tensor].kind != TensorKind::kCache) continue;
    reference.set_cache(tensor, row.sequence, residence.read_cache(graph, tensor, row.sequence, row.position));
  }
}

double relative_error(const std::vector<float>& actual, const std::vector<float>& expected) {
  double difference = 0;
  double size = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    difference += std::pow(static_cast<double>(actual.at(i)) - expected[i], 2);
    size += std::pow(static_cast<double>(expected[i]), 2);
  }
  if (!std::isfinite(difference)) return INFINITY;
  return difference == 0 ? 0 : std::sqrt(difference / size);
}

}  // namespace megaloom
