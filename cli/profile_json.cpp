#include "cli/report.h"
#include "profiler/trace/analysis.h"

namespace megaloom::cli {
namespace {

Json by_state(const trace::Breakdown& breakdown) {
  Json object;
  for (std::size_t state = 0; state < breakdown.size(); ++state)
    object[trace::kStateNames.at(state)] = breakdown.at(state);
  return object;
}

Json table(const std::vector<trace::OperatorStats>& operators) {
  Json rows = Json::array();
  for (const trace::OperatorStats& op : operators) {
    rows.push_back({{"name", op.name},
                    {"count", op.count},
                    {"tasks", std::llround(op.tasks)},
                    {"bytes", std::llround(op.bytes)},
                    {"critical_path_us", op.path_us},
                    {"tb_per_s", op.bytes_per_us() / 1e6},
                    {"imbalance_us", op.imbalance_us / op.count},
                    {"signal_us", op.signal_us / op.count}});
  }
  return rows;
}

Json advice_to_json(const Advice& advice) {
  return {{"set", advice.edits},
          {"changes", advice.changes},
          {"gain_us", advice.gain_us},
          {"source", to_text(Source::kPredicted)}};
}

Json table(const std::vector<Advice>& advice) {
  Json rows = Json::array();
  for (const Advice& one : advice) rows.push_back(advice_to_json(one));
  return rows;
}

Json start_to_json(const Profile::Start& start) {
  return {{"source", to_text(start.source)}, {"span_us", start.span_us}, {"predicted_us", start.predicted_us}};
}

Json table(const std::vector<trace::Cause>& causes, const std::vector<Advice>& advice) {
  Json rows = Json::array();
  for (const trace::Cause& cause : causes) {
    const Advice* best = advice_for(advice, cause);
    rows.push_back({{"state", trace::kStateNames.at(static_cast<std::size_t>(cause.state))},
                    {"role", cause.role},
                    {"producer", cause.producer},
                    {"over_floor_us", cause.over_floor_us},
                    {"critical_path_us", cause.path_us},
                    {"longest_task", cause.worst_task},
                    {"longest_us", cause.worst_us},
                    {"knob", cause.knob},
                    {"advice", best != nullptr ? advice_to_json(*best) : Json()}});
  }
  return rows;
}

}  // namespace

Json profile_to_json(const Profile& profile) {
  const auto& [trace, start, advice] = profile;
  const trace::Provenance& origin = trace.provenance;
  const trace::Analysis analysis = trace::analyze(trace);
  const auto if_known = [](double value) { return value > 0 ? Json(value) : Json(); };
  Json workers = Json::array();
  for (const trace::Breakdown& worker : analysis.workers) workers.push_back(by_state(worker));
  Json loads = Json::object();
  for (const trace::Operator& op : trace.operators) {
    if (!op.loads.empty()) loads[op.name] = op.loads;
  }
  return {{"workload", origin.workload},
          {"source", to_text(origin.source)},
          {"device", origin.device},
          {"toolchain", origin.toolchain},
          {"version", origin.version},
          {"batch", origin.batch},
          {"context", origin.context},
          {"routing", origin.routing.empty() ? Json() : Json(origin.routing)},
          {"knobs", trace.knobs},
          {"workers", trace.workers},
          {"steps", trace.steps.size()},
          {"span_us", analysis.span_us},
          {"floor_us", analysis.floor_us},
          {"critical_path_us", analysis.critical_path_us},
          {"cupti_us", if_known(analysis.kernel_us)},
          {"traced_us", if_known(origin.traced_us)},
          {"untraced_us", if_known(origin.untraced_us)},
          {"timer_step_ns", origin.timer_step},
          {"dropped", trace.dropped},
          {"early_tasks", analysis.early_spans},
          {"breakdown_us", by_state(analysis.total)},
          {"counters", trace.counters},
          {"notices", trace.notices},
          {"costs", start ? start_to_json(*start) : Json()},
          {"causes", table(analysis.causes, advice.value_or(std::vector<Advice>()))},
          {"advice", advice ? table(*advice) : Json()},
          {"roles", table(analysis.roles)},
          {"operators", table(analysis.operators)},
          {"expert_loads", loads},
          {"worker_breakdown_us", workers}};
}

Json difference_to_json(const trace::Trace& before, const trace::Trace& after) {
  const trace::Analysis first = trace::analyze(before);
  Json roles = Json::array();
  for (const auto& [role, before_us, after_us] : trace::compare(first, trace::analyze(after))) {
    roles.push_back({{"name", role}, {"before_us", before_us}, {"after_us", after_us}});
  }
  return {{"source", to_text(before.provenance.source)},
          {"span_us", first.span_us},
          {"knobs", differing_knobs(before.knobs, after.knobs)},
          {"roles", roles}};
}

}  // namespace megaloom::cli
