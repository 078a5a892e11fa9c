#include "profiler/measure/advice.h"

#include "core/support/error.h"
#include "core/support/parallel.h"

namespace megaloom {
namespace {

constexpr double kLeastGain = 0.005;  // of the step

/// Those that hold the step up for long enough that removing it would be worth advice.
std::set<std::string> costly_roles(const trace::Analysis& analysis) {
  std::map<std::string, double> over_floor;
  for (const trace::Cause& cause : analysis.causes) {
    for (const std::string& role : {cause.role, cause.producer}) over_floor[role] += cause.over_floor_us;
  }
  std::set<std::string> roles;
  for (const auto& [role, time] : over_floor) {
    if (time >= kLeastGain * analysis.span_us) roles.insert(role);
  }
  return roles;
}

std::vector<Knobs> edits_to_try(const Plan& plan, const std::set<std::string>& roles) {
  std::vector<Knobs> edits;
  Knobs defaults;
  for (const Knob& knob : plan.knobs) {
    if (!resident_knobs({{knob.name, ""}}).empty()) continue;
    const std::size_t dot = knob.name.rfind('.');
    std::set<std::string> values = {knob.fallback};
    if (dot == std::string::npos ? knob.name != "launch" : roles.contains(knob.name.substr(0, dot)))
      values.insert(knob.choices.begin(), knob.choices.end());
    values.erase(knob.value);
    for (const std::string& value : values) edits.push_back({{knob.name, value}});
    if (knob.value != knob.fallback) defaults[knob.name] = knob.fallback;
  }
  if (defaults.size() > 1) edits.push_back(defaults);
  return edits;
}

std::set<std::string> eased_causes(const trace::Analysis& before, const trace::Analysis& after) {
  constexpr double kLeastPart = 0.2;  // of the largest
  std::map<std::string, double> gains;
  for (const trace::Cause& cause : before.causes) gains[cause.title()] += cause.path_us;
  for (const trace::Cause& cause : after.causes) gains[cause.title()] -= cause.path_us;
  double largest = 0;
  for (const auto& [title, gain] : gains) largest = std::max(largest, gain);
  std::set<std::string> titles;
  for (const auto& [title, gain] : gains) {
    if (gain > kLeastPart * largest) titles.insert(title);
  }
  return titles;
}

}  // namespace

std::vector<Advice> advise(const WhatIf& what_if) {
  const trace::Analysis before = trace::analyze(what_if.predict(what_if.plan()));
  const std::vector<Knobs> edits = edits_to_try(what_if.plan(), costly_roles(before));
  std::vector<Advice> advice(edits.size());
  parallel_for(std::ssize(edits), [&](int64_t index) {
    try {
      const Plan plan = what_if.plan_with(edits[index]);
      const double gain_us = before.span_us - what_if.span_us(plan);
      if (gain_us < kLeastGain * before.span_us) return;
      advice[index] = {edits[index], plan.changed_knobs(), gain_us,
                       eased_causes(before, trace::analyze(what_if.predict(plan)))};
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): a value that this plan cannot take
    }
  });
  std::erase_if(advice, [](const Advice& one) { return one.edits.empty(); });
  std::ranges::stable_sort(advice, std::greater(), &Advice::gain_us);
  // Several changes at once say less than one, so they must gain clearly more.
  constexpr double kSeveralOverOne = 1.25;
  const auto is_single = [](const Advice& one) { return one.edits.size() == 1; };
  const auto single = std::ranges::find_if(advice, is_single);
  const double needed_us = single == advice.end() ? 0 : kSeveralOverOne * single->gain_us;
  std::erase_if(advice, [&](const Advice& one) { return !is_single(one) && one.gain_us < needed_us; });
  return advice;
}

const Advice* advice_for(const std::vector<Advice>& advice, const trace::Cause& cause) {
  const auto best = std::ranges::find_if(advice, [&](const Advice& one) { return one.eases.contains(cause.title()); });
  return best == advice.end() ? nullptr : &*best;
}

}  // namespace megaloom
