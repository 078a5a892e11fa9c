#include <fmt/core.h>

#include "cli/report.h"
#include "core/ops/sample.h"
#include "core/support/log.h"
#include "core/support/text.h"
#include "profiler/trace/analysis.h"

namespace megaloom::cli {
namespace {

using trace::Analysis;
using trace::Trace;

std::string headline(const Trace& trace) {
  const trace::Provenance& origin = trace.provenance;
  return one_line(fmt::format("{} at {}, {} on {} ({:.2f} TB/s{})", origin.workload, trace::describe_step(trace),
                              to_text(origin.source), trace::describe_gpus(origin),
                              origin.bytes_per_us / origin.gpus / 1e6, origin.gpus > 1 ? " each" : ""));
}

void print_summary(const Trace& trace, const Analysis& analysis, const std::optional<Profile::Start>& start) {
  const trace::Provenance& origin = trace.provenance;
  fmt::print("{}\n\n", headline(trace));
  fmt::print("span      {:9.1f} us {}", analysis.span_us, to_text(origin.source));
  if (trace.runs(Sample::kName) && analysis.span_us > 0)
    fmt::print(" ({:.0f} tokens/s)", 1e6 * origin.batch / analysis.span_us);
  if (trace.steps.size() > 1) fmt::print(", the mean of {} steps", trace.steps.size());
  if (analysis.kernel_us > 0) fmt::print("; {:.1f} us by CUPTI", analysis.kernel_us);
  if (start) {
    fmt::print(
        "\nchange    {:+9.1f} us predicted ({:+.1f}%): the trace's costs give {:.1f} us for its own plan, which took "
        "{:.1f} {}",
        analysis.span_us - start->predicted_us, 100 * (analysis.span_us / start->predicted_us - 1), start->predicted_us,
        start->span_us, to_text(start->source));
  }
  fmt::print("\nfloor     {:9.1f} us, so {:.1f} us are over it\n", analysis.floor_us,
             analysis.span_us - analysis.floor_us);
  if (origin.untraced_us > 0) {
    fmt::print("untraced  {:9.1f} us; tracing costs {:+.1f}%, and the timer steps by {} ns\n", origin.untraced_us,
               100 * (origin.traced_us / origin.untraced_us - 1), origin.timer_step);
  }
  if (trace.dropped > 0) fmt::print("dropped   {:9} records; their time shows as scheduling or idle\n", trace.dropped);
  if (analysis.early_spans > 0) {
    fmt::print("early     {:9} tasks began on some inputs before the last producer signalled\n", analysis.early_spans);
  }
  fmt::print("SM time  ");
  for (std::size_t state = 0; state < analysis.total.size(); ++state) {
    fmt::print("  {} {:.1f}%", trace::kStateNames.at(state),
               100 * analysis.total.at(state) / std::max(analysis.span_us * trace.workers, 1e-9));
  }
  if (!trace.counters.empty()) fmt::print("\ncounters ");
  for (const auto& [name, value] : trace.counters) {
    fmt::print("  {} {}", one_line(name.substr(0, name.rfind('_'))),
               name.ends_with("bytes") ? human_bytes(std::llround(value)) : fmt::format("{:.1f}%", value));
  }
}

void print_causes(const Analysis& analysis, const std::optional<std::vector<Advice>>& advice) {
  constexpr std::size_t kShown = 10;
  fmt::print("\n\nWhat the critical path was doing while memory stood idle:\n");
  fmt::print("{:>10} {:>9}  {:30} {:38} {}\n", "over floor", "on path", "cause", "longest",
             advice ? "try, and the step's predicted gain" : "knob");
  for (const trace::Cause& cause : std::span(analysis.causes).first(std::min(kShown, analysis.causes.size()))) {
    if (cause.over_floor_us < 0.05) break;
    std::string remedy = advice ? "" : cause.knob;
    if (const Advice* best = advice ? advice_for(*advice, cause) : nullptr)
      remedy = fmt::format("{}, {:.1f} us", to_text(best->edits), best->gain_us);
    fmt::print("{:>7.1f} us {:>6.1f} us  {:30} {:38} {}\n", cause.over_floor_us, cause.path_us, one_line(cause.title()),
               one_line(fmt::format("{:.1f} us, {}", cause.worst_us, cause.worst_task)),
               remedy.empty() ? "-" : one_line(remedy));
  }
}

void print_advice(const std::vector<Advice>& advice, double span_us) {
  constexpr std::size_t kShown = 3;
  if (advice.empty()) return fmt::print("\nNo change of one knob is predicted to gain half a percent.\n");
  fmt::print("\nTry these, one at a time. The gains are predicted from this trace's costs, and do not add up:\n");
  for (const Advice& one : std::span(advice).first(std::min(kShown, advice.size()))) {
    fmt::print(
        "{:>7.1f} us {:>8.1f}%  {}\n", one.gain_us, 100 * one.gain_us / span_us,
        one_line(join(one.edits, " ", [](const auto& edit) { return "--set " + edit.first + "=" + edit.second; })));
  }
}

void print_roles(const Analysis& analysis) {
  fmt::print("\n{:18} {:>5} {:>7} {:>9} {:>10} {:>6} {:>10} {:>9}\n", "operator", "count", "tasks", "bytes", "on path",
             "TB/s", "imbalance", "signal");
  for (const trace::OperatorStats& role : analysis.roles) {
    fmt::print("{:18} {:>5} {:>7.0f} {:>9} {:>7.1f} us {:>6.2f} {:>7.2f} us {:>6.2f} us\n", one_line(role.name),
               role.count, role.tasks, human_bytes(std::llround(role.bytes)), role.path_us, role.bytes_per_us() / 1e6,
               role.imbalance_us / role.count, role.signal_us / role.count);
  }
}

/// Of the layer with the busiest expert.
void print_loads(const Trace& trace) {
  constexpr std::ptrdiff_t kPerLine = 16;
  const auto most = [](const trace::Operator& op) { return op.loads.empty() ? 0 : std::ranges::max(op.loads); };
  const auto busiest = std::ranges::max_element(trace.operators, {}, most);
  if (busiest == trace.operators.end() || busiest->loads.empty()) return;
  const std::span loads(busiest->loads);
  fmt::print("\nTokens per expert under {} routing, in {}: up to {}, and {} of {} experts have none\n",
             one_line(trace.provenance.routing), one_line(busiest->name), most(*busiest), std::ranges::count(loads, 0),
             loads.size());
  for (std::ptrdiff_t first = 0; first < std::ssize(loads); first += kPerLine) {
    fmt::print("{:>4}:{}\n", first,
               join(loads.subspan(first, std::min(kPerLine, std::ssize(loads) - first)), "",
                    [](int load) { return fmt::format("{:>6}", load); }));
  }
}

}  // namespace

void print_profile(const Profile& profile) {
  const auto& [trace, start, advice] = profile;
  const Analysis analysis = trace::analyze(trace);
  print_summary(trace, analysis, start);
  print_causes(analysis, advice);
  if (advice) print_advice(*advice, analysis.span_us);
  print_roles(analysis);
  print_loads(trace);
}

void print_difference(const Trace& before, const Trace& after) {
  fmt::print("before: {}\nafter:  {}\n", headline(before), headline(after));
  for (const auto& [name, values] : differing_knobs(before.knobs, after.knobs)) {
    fmt::print("  {}\n", one_line(fmt::format("{}: {} -> {}", name, values.first, values.second)));
  }
  const auto row = [](const std::string& name, double first, double second) {
    fmt::print("{:20} {:>10.1f} {:>10.1f} {:>+10.1f}\n", one_line(name), first, second, second - first);
  };
  const Analysis first = trace::analyze(before);
  const Analysis second = trace::analyze(after);
  fmt::print("\n{:20} {:>10} {:>10} {:>10}\n", "us on critical path", to_text(before.provenance.source),
             to_text(after.provenance.source), "change");
  for (const auto& [role, before_us, after_us] : trace::compare(first, second)) row(role, before_us, after_us);
  row("span", first.span_us, second.span_us);
}

}  // namespace megaloom::cli
