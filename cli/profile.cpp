#include "profiler/measure/profile.h"

#include "cli/report.h"
#include "cli/selection.h"
#include "core/support/error.h"
#include "core/support/log.h"
#include "core/support/outputs.h"
#include "profiler/measure/rounds.h"
#include "profiler/trace/export.h"
#include "profiler/trace/file.h"

namespace megaloom::cli {
namespace {

trace::Trace record(const Options& options) {
  const Workload workload = select_workload(options);
  const std::unique_ptr<Backend> backend = choose_backend(options).open();
  const Machine machine = backend->machine();
  const Target step = options.shapes().only_target(workload, machine.chip());
  const auto [plan, round] = select_plans(options, workload, machine, step);
  if (workload.draft && !round)
    throw InputError("a batch of {} at a context of {} gets no drafts; drop --draft", step.batch, step.context);
  announce_source(options, machine);
  announce_weights(workload);
  if (round) return profile_round(*backend, workload, *round, options.steps);
  return megaloom::profile(*backend, workload, plan, options.steps);
}

Profile predict_from(const trace::Trace& start, const WhatIf& what_if, const Plan& plan) {
  const trace::Step& step = start.steps.front();
  return {
      what_if.predict(plan),
      {{start.provenance.source, static_cast<double>(step.end - step.start) / 1e3, what_if.span_us(what_if.plan())}}};
}

Profile predict_with_costs(const Options& options) {
  const trace::Trace start = trace::load(options.costs);
  const Workload workload = select_workload(options);
  const Target target = options.shapes().only_target(workload, target_of(start, workload).chip());
  const WhatIf what_if(start, workload, target);
  return predict_from(start, what_if, plan_step(workload.graph, options.pinned, target));
}

Profile open_trace(const Options& options) {
  if (!options.batches.empty() || !options.contexts.empty() || options.layers != 0 ||
      options.precision != Precision() || options.prompt != 0 || !options.routing.empty() || options.steps != 1 ||
      !options.device.empty() || !options.target.empty() || !options.like.empty() || !options.draft.name.empty() ||
      !options.winners.empty() || !options.costs.empty()) {
    throw InputError("{}: a recorded trace has its own shape, precision, steps, costs and device; drop those flags",
                     options.workload);
  }
  trace::Trace trace = trace::load(options.workload);
  if (options.pinned.empty()) return {std::move(trace)};
  const Workload workload = workload_of(trace.provenance);
  check_outputs(options.written, workload.files);
  const WhatIf what_if(trace, workload, target_of(trace, workload));
  return predict_from(trace, what_if, what_if.plan_with(options.pinned));
}

/// A trace explains itself even where its workload is missing.
std::optional<std::vector<Advice>> seek_advice(const trace::Trace& trace) {
  try {
    const Workload workload = workload_of(trace.provenance);
    return advise(WhatIf(trace, workload, target_of(trace, workload)));
  } catch (const InputError& error) {
    notice(fmt::format("no advice, since the trace's plan cannot be made here: {}", error.what()));
    return std::nullopt;
  }
}

Profile open(const Options& options) {
  if (trace::is_trace_file(options.workload)) return open_trace(options);
  return options.costs.empty() ? Profile{record(options)} : predict_with_costs(options);
}

}  // namespace

void profile(const Options& options) {
  const std::optional<trace::Trace> other =
      options.diff.empty() ? std::nullopt : std::optional(trace::load(options.diff));
  Profile found = open(options);
  const trace::Trace& trace = found.trace;
  for (const std::string& text : trace.notices) notice(text);
  if (!options.output.empty()) trace::save(trace, options.output);
  if (!options.perfetto.empty()) write_output(options.perfetto, trace::to_perfetto(trace));
  if (!options.csv.empty()) write_output(options.csv, trace::to_csv(trace));

  if (other && !options.json) return print_difference(*other, trace);
  if (!options.skips_advice && trace.provenance.drafts == 0) found.advice = seek_advice(trace);
  if (!options.json) return print_profile(found);
  Json report = profile_to_json(found);
  if (other) report["diff"] = difference_to_json(*other, trace);
  print_json(report);
}

}  // namespace megaloom::cli
