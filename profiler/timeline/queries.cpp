#include "profiler/timeline/queries.h"

#include <algorithm>
#include <charconv>
#include <numeric>
#include <sstream>

#include "core/support/text.h"

namespace megaloom::trace {
namespace {

/// Of each operator in a step, the wanted span that computes first. In order of time.
template <class IsWanted>
std::vector<const Span*> first_spans(const Timeline& timeline, std::size_t step, const IsWanted& is_wanted) {
  std::vector<const Span*> firsts(timeline.trace.operators.size());
  for (const Span& span : timeline.step_spans[step]) {
    const std::uint32_t op = timeline.trace.tasks[span.task].op;
    if (span.end() < timeline.start || span.ready() > timeline.end) continue;
    if (is_wanted(op, span) && (firsts[op] == nullptr || span.computing() < firsts[op]->computing()))
      firsts[op] = &span;
  }
  std::erase(firsts, nullptr);
  std::ranges::sort(firsts, {}, [](const Span* span) { return std::pair(span->computing(), span); });
  return firsts;
}

}  // namespace

Neighbours neighbours(const Timeline& timeline, const Span& span) {
  const Trace& trace = timeline.trace;
  const StepView view = timeline.view(timeline.step_of(span));
  const auto partners = [&](std::span<const std::uint32_t> events, auto links_of) {
    std::vector<bool> shared(trace.events.size());
    for (const std::uint32_t event : events) shared[event] = true;
    std::vector<const Span*> found;
    for (const Span& other : view.spans()) {
      if (std::ranges::any_of((trace.*links_of)(other.task), [&](std::uint32_t event) { return shared[event]; }))
        found.push_back(&other);
    }
    return found;
  };
  Neighbours result = {view.blocker(span), partners(trace.waits(span.task), &Trace::notifies),
                       partners(trace.notifies(span.task), &Trace::waits)};
  std::ranges::stable_sort(result.producers, std::greater(), &Span::end);
  std::ranges::stable_sort(result.consumers, {}, &Span::ready);
  return result;
}

RangeStatistics range_statistics(const Timeline& timeline, Time start, Time end) {
  const Trace& trace = timeline.trace;
  RangeStatistics result = {start, end};
  const auto overlap_us = [&](Time from, Time to) {
    return static_cast<double>(std::max<Time>(std::min(to, end) - std::max(from, start), 0)) / 1e3;
  };
  std::vector<double> compute(trace.operators.size());
  for (std::size_t step = timeline.step_at(start); step <= timeline.step_at(end); ++step) {
    const Span* previous = nullptr;
    for (const Span& span : timeline.step_spans[step]) {
      const bool follows = previous != nullptr && previous->worker == span.worker;
      for (const Phase& phase : tile_phases(trace, span, follows ? previous->end() : trace.steps[step].start)) {
        result.states[static_cast<std::size_t>(phase.state)] += overlap_us(phase.start, phase.end);
      }
      compute[trace.tasks[span.task].op] += overlap_us(span.computing(), span.picked_up + span.finished);
      result.tasks += span.end() > start && span.picked_up < end ? 1 : 0;
      previous = &span;
    }
  }
  result.states.back() =
      overlap_us(start, end) * trace.workers - std::reduce(result.states.begin(), result.states.end());
  result.bytes_per_us = timeline.memory.mean(static_cast<double>(start), static_cast<double>(end));

  std::map<std::string, double> by_role;
  for (std::size_t op = 0; op < compute.size(); ++op) {
    if (compute[op] > 0) by_role[trace.operators[op].role] += compute[op];
  }
  result.compute_by_role.assign(by_role.begin(), by_role.end());
  std::ranges::sort(result.compute_by_role, std::greater(), &std::pair<std::string, double>::second);
  return result;
}

std::vector<bool> matching_operators(const Trace& trace, const std::string& text) {
  const std::string wanted = lower_case(text.substr(0, text.find('(')));
  // Else "o" would match "down", and "layers.1.attention" its merge.
  const auto is_it = [&](const Operator& op) { return lower_case(op.role) == wanted || lower_case(op.name) == wanted; };
  const bool is_exact = !wanted.empty() && std::ranges::any_of(trace.operators, is_it);
  std::vector<bool> matches;
  matches.reserve(trace.operators.size());
  for (const Operator& op : trace.operators) {
    matches.push_back(is_exact ? is_it(op) : lower_case(op.name + '\n' + op.tile).find(wanted) != std::string::npos);
  }
  return matches;
}

const Span* find_next(const Timeline& timeline, const std::string& text, const Span* after) {
  const Trace& trace = timeline.trace;
  const std::vector<bool> matches = matching_operators(trace, text);
  std::string place = text.substr(std::min(text.find('('), text.size()));
  std::erase(place, ' ');
  const auto is_wanted = [&](std::uint32_t op, const Span& span) {
    return matches[op] && (place.empty() || trace.task_name(span.task).find(place) != std::string::npos);
  };
  const std::size_t step = after != nullptr ? timeline.step_of(*after) : 0;
  for (const Span* span : first_spans(timeline, step, is_wanted)) {
    if (after == nullptr || std::pair(span->computing(), span) > std::pair(after->computing(), after)) return span;
  }
  const std::vector<const Span*> next = first_spans(timeline, (step + 1) % trace.steps.size(), is_wanted);
  return next.empty() ? nullptr : next.front();
}

std::optional<Time> start_of(const Timeline& timeline, const std::string& name, std::size_t step) {
  const auto& operators = timeline.trace.operators;
  const auto wanted = std::ranges::find(operators, name, &Operator::name) - operators.begin();
  const std::vector<const Span*> found = first_spans(timeline, std::min(step, timeline.step_spans.size() - 1),
                                                     [&](std::uint32_t op, const Span&) { return op == wanted; });
  return found.empty() ? std::nullopt : std::optional(found.front()->computing());
}

bool is_part_of(const Trace& trace, const Segment& segment, const Cause& cause) {
  return segment.state == cause.state && trace.operator_of(*segment.span).role == cause.role &&
         (segment.producer != nullptr ? trace.operator_of(*segment.producer).role == cause.producer
                                      : cause.producer.empty());
}

std::optional<int> layer_of(const Operator& op) {
  std::istringstream parts(op.name);
  for (std::string part; std::getline(parts, part, '.');) {
    int layer = 0;
    const auto [end, error] = std::from_chars(part.data(), part.data() + part.size(), layer);
    if (error == std::errc() && end == part.data() + part.size() && layer >= 0) return layer;
  }
  return std::nullopt;
}

}  // namespace megaloom::trace
