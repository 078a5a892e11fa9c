#include "validate/checker.h"

#include <algorithm>
#include <set>
#include <utility>

#include "core/compile.h"
#include "core/support/error.h"
#include "core/support/parallel.h"
#include "validate/nvtx_range.h"
#include "validate/program_checks.h"

namespace megaloom {
namespace {

constexpr int kReferenceLayers = 2;
constexpr int kLongestPeriod = 8;  ///< of layers of several kinds

/// It rounds after every operator, so more often than any other plan: the measure of a model's noise.
Kernel unfused_kernel(KernelBuilder build, const Graph& graph, Knobs knobs, const Target& target) {
  knobs["fusion"] = "off";
  return build(compile_leniently(graph, knobs, target));
}

/// Enough of them to hold a layer with experts, if the model has any, and each kind of pool that comes early.
Workload first_layers(const Workload& workload) {
  const std::vector<LayerSpec>& layers = workload.config.layer_specs;
  const auto first_mixed = static_cast<int>(std::ranges::find(layers, true, &LayerSpec::has_experts) - layers.begin());
  int count = std::max(kReferenceLayers, workload.graph.routers.empty() ? 0 : first_mixed + 1);
  std::set<std::tuple<Pool::Kind, int, int>> kinds;
  for (const Pool& pool : pools_of(workload.graph)) {
    if (pool.layer < kLongestPeriod && kinds.emplace(pool.kind, pool.width, pool.window).second)
      count = std::max(count, pool.layer + 1);
  }
  return workload.cut(count);
}

void compare_with_reference(runtime::Device& device, const Workload& workload, const Target& target,
                            KernelBuilder build, const Knobs& base) {
  const Graph& graph = workload.graph;
  const Plan plan = compile(graph, base, target);
  std::vector<Passage> passages = passages_for(workload, plan);
  const Kernel kernel = build(plan);
  Residence residence(device, kernel, *workload.weights, runtime::CacheSize{target.sequence_count(), target.context});
  Session session(residence, graph, kernel);
  KernelReader reader(residence, session, graph);
  if (graph.holds<Custom>()) {
    LoadedProgram proven(device, proven_kernel(device, build, workload, base, target.batch), graph, *workload.weights);
    return Tolerance(workload).require(reader.read(passages),
                                       KernelReader(proven.residence, proven.session, graph).read(passages),
                                       "the kernel that ran the example");
  }
  ReferenceReader oracle(graph, *workload.weights);
  Reference& reference = oracle.reference();
  if (workload.example && !workload.example->outputs.empty())
    hold_against_example(reference, static_cast<int>(workload.example->outputs.size()), workload);
  // In one step the kernel chooses its own experts, and the reference follows it and judges them.
  for (Row& row : passages.back().steps.front()) row.route.clear();
  Readings actual;
  Readings expected;
  for (Passage& passage : passages) {
    reader.begin(passage);
    int shared = -1;
    for (const Row& row : passage.steps.front()) {
      if (std::exchange(shared, row.sequence) != row.sequence) share_past(residence, reference, row);
    }
    for (std::vector<Row>& rows : passage.steps) {
      const bool chooses = rows.front().route.empty();
      Readings readings = reader.step(rows);
      if (chooses) follow_routes(session, rows);
      std::ranges::move(oracle.step(rows, readings), std::back_inserter(expected));
      std::ranges::move(readings, std::back_inserter(actual));
      if (chooses && !(reference.regret() <= kMostRegret)) {
        throw WrongResult("the kernel chose an expert whose score is {:.2g} too low, and {} is allowed",
                          reference.regret(), kMostRegret);
      }
    }
  }
  Tolerance(workload).require(actual, expected, "the reference", [&] {
    Session unfused(residence, graph, unfused_kernel(build, graph, base, target));
    const Readings third = KernelReader(residence, unfused, graph).read(passages);
    // A fault of both kernels shows in one distance, and a fault of the default plan alone in the other.
    std::vector<double> noise = errors_of(third, expected);
    std::ranges::transform(noise, errors_of(third, actual), noise.begin(), std::ranges::min);
    return noise;
  });
}

}  // namespace

double logits_tolerance(const Workload& workload) { return usual_tolerance(workload, workload.config.layers()); }

Checker::Checker(runtime::Device& device, const Workload& workload, const Target& target, KernelBuilder build,
                 const Knobs& base)
    : workload_(workload), target_(target), build_(build), base_(base), tolerance_(workload) {
  const NvtxRange range("load and compare with the reference");
  const Plan plan = compile(workload.graph, base, target);
  require_memory(plan.device_bytes(), device.free_bytes(), device.name());
  compare_with_reference(device, first_layers(workload), target, build, base);
  const Kernel kernel = build(plan);
  passages_ = passages_for(workload, plan);
  residence_ = std::make_unique<Residence>(device, kernel, *workload.weights,
                                           runtime::CacheSize{target.sequence_count(), target.context});
  expected_ = read(*open(kernel));
}

std::unique_ptr<Session> Checker::admit(Kernel kernel) {
  std::unique_ptr<Session> session = open(std::move(kernel));
  tolerance_.require(read(*session), expected_, "the default plan", [this] {
    return errors_of(read(*open(unfused_kernel(build_, workload_.graph, base_, target_))), expected_);
  });
  return session;
}

std::unique_ptr<Session> Checker::open(Kernel kernel) {
  return std::make_unique<Session>(*residence_, workload_.graph, std::move(kernel));
}

Outputs Checker::logits_of(Session& session) { return logits_in(read(session)); }

Readings Checker::read(Session& session) {
  const NvtxRange range("check");
  Readings readings = KernelReader(*residence_, session, workload_.graph).read(passages_);
  if (!target_.checks_drafts()) session.keep_last_rows();
  return readings;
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

  // The reference would take minutes over the large buckets. Where a cache carries the past from step to step, the
  // smallest stands in for it, a few rows at a time.
  const std::size_t by_reference = shorter.graph.has_cache() ? 1 : plans.size();
  for (const Plan& plan : std::span(plans).first(by_reference))
    compare_with_reference(device, shorter, plan.target, build, plan.chosen_knobs());
  for (std::size_t index = by_reference; index < plans.size(); ++index) {
    const Target& target = plans[index].target;
    Residence residence(device, kernels[index], *shorter.weights, {target.sequence_count(), target.context});
    const auto read = [&](const Kernel& kernel) {
      Session session(residence, shorter.graph, kernel);
      return KernelReader(residence, session, shorter.graph, kernel.manifest.batch)
          .read(passages_for(shorter, plans[index]));
    };
    Tolerance(shorter).require(read(kernels[index]), read(kernels.front()), "the smallest bucket");
  }
}

void follow_routes(Decoder& leader, std::vector<Row>& rows) {
  const std::vector<std::vector<int>> routes = leader.routes();
  for (std::size_t row = 0; row < rows.size(); ++row) rows[row].route = routes[row];
}

void share_past(Residence& residence, Reference& reference, const Row& row) {
  for (std::size_t index = 0; index < residence.pools().size(); ++index) {
    const Pool& pool = residence.pools()[index];
    std::vector<float> past =
        pool.is_recurrent() ? std::vector<float>() : residence.read_cache(index, row.sequence, row.position);
    for (int head = 0; pool.is_recurrent() && head < pool.heads * residence.ranks(); ++head)
      std::ranges::copy(residence.read_state(index, row.sequence, head), std::back_inserter(past));
    reference.set_cache(pool.tensor, row.sequence, std::move(past));
  }
}

}  // namespace megaloom
