#include "profiler/measure/what_if.h"

#include "codegen/nvrtc.h"
#include "core/compile.h"
#include "core/ir/cards.h"
#include "core/support/error.h"
#include "profiler/measure/profile.h"
#include "profiler/simulator/simulator.h"
#include "workloads/routing_file.h"
#include "workloads/shapes.h"

namespace megaloom {
namespace {

Arch arch_of(const trace::Provenance& origin) {
  Arch arch = Card::arch_of(origin.capability);
  arch.stand_in = origin.stand_in;
  return arch;
}

Calibration card_of_trace(const trace::Provenance& origin) {
  Calibration card = calibration_for(origin.device, arch_of(origin));
  card.name = origin.device;
  card.bytes_per_ns = origin.bytes_per_us / std::max(origin.gpus, 1) / 1e3;
  return card;
}

/// A prediction hands on the costs that it was made with.
std::string method_from(const trace::Provenance& origin) {
  return origin.source == Source::kMeasured ? "the simulator, with the costs of a measured trace" : origin.method;
}

std::map<std::string, double> bytes_by_operator(const trace::Trace& trace) {
  std::map<std::string, double> bytes;
  for (const trace::Task& task : trace.tasks) {
    const trace::Operator& op = trace.operators[task.op];
    bytes[op.name] += op.has_blocks ? 0 : static_cast<double>(task.bytes);  // the experts' depend on the routing
  }
  return bytes;
}

/// Another version may have added or dropped a few operators.
bool is_mostly_alike(const trace::Trace& first, const trace::Trace& second) {
  const std::map<std::string, double> ours = bytes_by_operator(first);
  const std::map<std::string, double> theirs = bytes_by_operator(second);
  const auto alike = std::ranges::count_if(ours, [&](const auto& op) {
    return theirs.contains(op.first) && std::abs(theirs.at(op.first) - op.second) <= 0.1 * op.second;
  });
  return 3 * alike >= 2 * std::max(std::ssize(ours), std::ssize(theirs));
}

}  // namespace

Workload workload_of(const trace::Provenance& origin) {
  // The trace may be someone else's, and a pipe or a device could keep us waiting.
  if (std::error_code ignored; std::filesystem::is_other(origin.argument, ignored))
    throw InputError("{}: is not an ordinary file", origin.argument);
  return open_first_layers(origin.argument, origin.layers, origin.precision);
}

Target target_of(const trace::Trace& trace, const Workload& workload) {
  const trace::Provenance& origin = trace.provenance;
  return {.workers = trace.workers / std::max(origin.gpus, 1),
          .arch = arch_of(origin),
          .batch = origin.batch,
          .context = origin.context,
          .sequences = origin.sequences,
          .routing = origin.routing == "skewed" ? open_routing(origin.routing, workload.graph.routers) : Routing()};
}

WhatIf::WhatIf(const trace::Trace& trace, const Workload& workload, const Target& target)
    : workload_(workload),
      method_(method_from(trace.provenance)),
      card_(card_of_trace(trace.provenance)),
      read_rate_(card_.bytes_per_ns * 1e3) {
  constexpr int kMostWorkers = 1024;
  constexpr int kCorrections = 4;
  const trace::Provenance& origin = trace.provenance;
  if (origin.drafts > 0)
    throw InputError("the trace is of a round of speculative decoding; record one without --draft");
  if (target.workers < 1 || target.workers > kMostWorkers || target.context < 1)
    throw InputError("the trace's {} SMs and context of {} cannot be planned for", trace.workers, origin.context);
  if (target.batch != origin.batch || target.context != origin.context ||
      (target.sequence_count() < target.batch) != origin.is_prompt())
    throw InputError("the trace's costs hold only for its own step: {}", trace::describe_step(trace));
  workload.check_context(target.context);
  plan_ = compile_leniently(workload.graph, trace.knobs, target);
  trace::Trace simulated = trace::outline(plan_);
  if (!is_mostly_alike(trace, simulated))
    throw InputError("the trace is of {}, and {} now has other operators", origin.workload, workload.name);
  // A correction moves other tasks, and so changes what they wait for.
  for (int round = 0; round < kCorrections; ++round) {
    simulated.steps.clear();
    simulated.spans.clear();
    simulated.add_step(simulate(plan_, card_, costs_), 0);
    correct(costs_, trace, simulated);
  }
  slow_memory_to(static_cast<double>(trace.steps.front().end - trace.steps.front().start) / 1e3);
}

/// Tasks and hops now take what they took, so time that is still missing was spent on a memory below its peak rate.
void WhatIf::slow_memory_to(double traced_us) {
  constexpr double kSlowest = 1.2;       // times as long for a byte
  constexpr double kNearEnough = 0.002;  // of the step
  constexpr int kRounds = 3;
  const auto span_at = [this](double slowness) {
    card_.bytes_per_ns = read_rate_ / 1e3 / slowness;
    return span_us(plan_);
  };
  double slowness = 1;
  double now_us = span_at(slowness);
  const auto is_short = [&] { return now_us < (1 - kNearEnough) * traced_us; };
  if (!is_short()) return;
  const double slowest_us = span_at(kSlowest);
  if (slowest_us <= traced_us) {  // so it was something else
    card_.bytes_per_ns = read_rate_ / 1e3;
    return;
  }
  for (int round = 0; round < kRounds && is_short(); ++round) {
    slowness += (kSlowest - slowness) * (traced_us - now_us) / (slowest_us - now_us);
    now_us = span_at(slowness);
  }
}

Plan WhatIf::plan_with(const Knobs& edits) const {
  const auto beside = [&](Knobs others) {
    Knobs knobs = edits;
    knobs.merge(others);
    return compile(workload_.graph, knobs, plan_.target);
  };
  try {
    return beside(plan_.changed_knobs());
  } catch (const InputError&) {
    return beside(compile_leniently(workload_.graph, edits, plan_.target, plan_.changed_knobs()).changed_knobs());
  }
}

double WhatIf::span_us(const Plan& plan) const {
  return static_cast<double>(std::ranges::max(simulate(plan, card_, costs_), {}, &trace::Span::end).end()) / 1e3;
}

trace::Trace WhatIf::predict(const Plan& plan) const {
  require_timeline(plan);
  trace::Trace trace = trace::outline(plan);
  trace.add_step(simulate(plan, card_, costs_), 0);
  const Machine machine = {
      .device = card_.name, .toolchain = "NVRTC " + nvrtc_version(), .method = method_, .bytes_per_us = read_rate_};
  return with_provenance(std::move(trace), machine, workload_);
}

}  // namespace megaloom
