#include "validate/checker.h"

#include <cmath>
#include <random>
#include <utility>

#include "core/compile.h"
#include "core/support/error.h"
#include "core/support/parallel.h"
#include "validate/nvtx_range.h"
#include "validate/program_checks.h"

namespace megaloom {
namespace {

constexpr int kSteps = 3;
constexpr int kReferenceLayers = 2;

using Steps = std::vector<std::vector<Row>>;

/// Enough steps for a narrow output to have some dozens of values.
Steps make_program_steps(const Workload& workload, const Target& target) {
  const Graph& graph = workload.graph;
  const int64_t narrowest = narrowest_output(graph);
  Steps steps;
  for (int later = std::max<int>(kSteps, 64 / (narrowest * target.batch)) - 1; later >= 0; --later) {
    // An odd distance, so that an example's tokens change places.
    steps.push_back(program_rows(workload, target.batch, sequence_length_for(graph, target.batch),
                                 later * (target.batch + 1 - target.batch % 2)));
    int64_t token = int64_t{later} * target.batch;
    for (Row& row : steps.back()) row.route = target.routing.route(graph.routers, token++);
  }
  return steps;
}

/// The last step ends at the target's context, and has its routing. Where it has more tokens than sequences, they are
/// chunks of prompts. Experts are pinned, since rounding flips near ties between two right kernels.
Steps make_steps(const Workload& workload, const Target& target) {
  if (!workload.graph.is_decoder()) return make_program_steps(workload, target);
  std::minstd_rand random(1);
  const int sequences = target.sequence_count();
  const int longest = static_cast<int>(ceil_div(target.batch, sequences));
  Steps steps;
  for (int later = std::min(kSteps, target.context / longest) - 1; later >= 0; --later) {
    std::vector<Row>& rows = steps.emplace_back();
    for (int sequence = 0; sequence < sequences; ++sequence) {
      const int chunk = (target.batch + sequence) / sequences;
      for (int left = chunk; left > 0; --left) {
        rows.push_back(
            {.sequence = sequence,
             .position = target.context - later * chunk - left,
             .token = static_cast<int>(random() % workload.config.vocabulary),
             .route = target.routing.route(workload.graph.routers, int64_t{later} * target.batch + std::ssize(rows))});
      }
    }
  }
  return steps;
}

/// The logits of every step: of each sequence's last row and of every 16th, or of all of a program's. The decoder takes
/// `at_once` rows at most.
std::vector<std::vector<float>> run_steps(Decoder& decoder, const Steps& steps, int at_once = kMaxTokensWithoutCache) {
  std::vector<std::vector<float>> all;
  for (const std::vector<Row>& rows : steps) {
    std::vector<int> best;
    for (int row = 0; row < std::ssize(rows); ++row) {
      if (row % at_once == 0)
        best = decoder.step(std::span(rows).subspan(row, std::min<int64_t>(at_once, std::ssize(rows) - row)));
      if (!best.empty() && row % 16 != 0 && row + 1 < std::ssize(rows) && rows[row + 1].sequence == rows[row].sequence)
        continue;
      const std::vector<float>& logits = all.emplace_back(decoder.logits(row % at_once));
      if (best.empty() || std::ranges::max_element(logits) - logits.begin() == best[row % at_once]) continue;
      throw WrongResult("the kernel chose token {}, which does not have the largest logit", best[row % at_once]);
    }
  }
  return all;
}

void compare(const Workload& workload, const Outputs& actual, const Outputs& expected, const char* oracle) {
  if (!workload.graph.is_decoder()) return static_cast<void>(compare_outputs(workload, actual, expected, oracle));
  const double allowed = logits_tolerance(workload);
  for (std::size_t row = 0; row < actual.size(); ++row) {
    const double error = relative_error(actual[row], expected[row]);
    if (error <= allowed) continue;
    throw WrongResult("the logits differ from those of {} by {:.2g}, and {:.2g} is allowed", oracle, error, allowed);
  }
}

/// Enough of them to hold a layer with experts, if the model has any.
Workload first_layers(const Workload& workload) {
  const std::vector<LayerSpec>& layers = workload.config.layer_specs;
  const auto first_mixed = static_cast<int>(std::ranges::find(layers, true, &LayerSpec::has_experts) - layers.begin());
  return workload.cut(std::max(kReferenceLayers, workload.graph.routers.empty() ? 0 : first_mixed + 1));
}

void hold_against_reference(runtime::Device& device, const Workload& workload, const Target& target,
                            KernelBuilder build, const Knobs& base) {
  Steps steps = make_steps(workload, target);
  const Kernel kernel = build(compile(workload.graph, base, target));
  Residence residence(device, kernel, *workload.weights, runtime::CacheSize{target.sequence_count(), target.context});
  residence.seed_cache();
  Session session(residence, workload.graph, kernel);
  if (workload.graph.holds<Custom>()) {
    const auto proven = proven_program(device, build, workload, base, target.batch);
    return compare(workload, run_steps(session, steps), run_steps(proven->session, steps),
                   "the kernel that ran the example");
  }
  Reference reference(workload.graph, *workload.weights);
  if (workload.example && !workload.example->outputs.empty())
    hold_against_example(reference, static_cast<int>(workload.example->outputs.size()), workload);
  int shared = -1;
  for (const Row& row : steps.front()) {
    if (std::exchange(shared, row.sequence) != row.sequence) share_past(residence, reference, workload.graph, row);
  }
  Outputs actual;
  Outputs expected;
  // In the first step the kernel chooses its own experts, and the reference follows it and judges them.
  for (Row& row : steps.front()) row.route.clear();
  for (std::vector<Row>& rows : steps) {
    const bool chooses = rows.front().route.empty();
    std::ranges::move(run_steps(session, {rows}), std::back_inserter(actual));
    if (chooses) follow_routes(session, rows);
    std::ranges::move(run_steps(reference, {rows}), std::back_inserter(expected));
    if (chooses && !(reference.regret() <= kMostRegret)) {
      throw WrongResult("the kernel chose an expert whose score is {:.2g} too low, and {} is allowed",
                        reference.regret(), kMostRegret);
    }
  }
  compare(workload, actual, expected, "the reference");
}

}  // namespace

double logits_tolerance(const Workload& workload) {
  return workload.tolerance > 0 ? workload.tolerance : 0.02 * std::sqrt(workload.config.layers() + 1);
}

Checker::Checker(runtime::Device& device, const Workload& workload, const Target& target, KernelBuilder build,
                 const Knobs& base)
    : workload_(workload), steps_(make_steps(workload, target)) {
  const NvtxRange range("load and hold against the reference");
  const Plan plan = compile(workload.graph, base, target);
  require_memory(plan.device_bytes(), device.free_bytes(), device.name());
  hold_against_reference(device, first_layers(workload), target, build, base);
  const Kernel kernel = build(plan);
  residence_ = std::make_unique<Residence>(device, kernel, *workload.weights,
                                           runtime::CacheSize{target.sequence_count(), target.context});
  expected_ = logits_of(*open(kernel));
}

std::unique_ptr<Session> Checker::admit(Kernel kernel) {
  std::unique_ptr<Session> session = open(std::move(kernel));
  compare(workload_, logits_of(*session), expected_, "the default plan");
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

void check_buckets(runtime::Device& device, KernelBuilder build, const Workload& workload,
                   const std::vector<Plan>& buckets) {
  constexpr int kLongest = 256;
  const Workload shorter = first_layers(workload);
  // The same knobs give the same kernel source, whatever the depth and the context.
  std::vector<Plan> plans;
  for (const Plan& bucket : buckets) {
    Target target = bucket.target;
    target.context =
        std::max(std::min(target.context, kLongest), static_cast<int>(ceil_div(target.batch, target.sequence_count())));
    plans.push_back(compile(shorter.graph, bucket.chosen_knobs(), target));
  }
  std::vector<Kernel> kernels(plans.size());
  parallel_for(std::ssize(plans), [&](int64_t index) { kernels[index] = build(plans[index]); });

  // The reference would take minutes over the large buckets. The smallest stands in for it, a few rows at a time.
  hold_against_reference(device, shorter, plans.front().target, build, plans.front().chosen_knobs());
  for (std::size_t index = 1; index < plans.size(); ++index) {
    const Target& target = plans[index].target;
    if (!shorter.graph.is_decoder()) {
      hold_against_reference(device, shorter, target, build, plans[index].chosen_knobs());
      continue;
    }
    Residence residence(device, kernels.front(), *shorter.weights, {target.sequence_count(), target.context});
    const auto logits_of = [&](const Kernel& kernel) {
      residence.seed_cache();
      Session session(residence, shorter.graph, kernel);
      return run_steps(session, make_steps(shorter, target), kernel.manifest.batch);
    };
    compare(shorter, logits_of(kernels[index]), logits_of(kernels.front()), "the smallest bucket");
  }
}

void follow_routes(Decoder& leader, std::vector<Row>& rows) {
  const std::vector<std::vector<int>> routes = leader.routes();
  for (std::size_t row = 0; row < rows.size(); ++row) rows[row].route = routes[row];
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
