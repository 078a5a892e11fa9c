#include <algorithm>
#include <array>
#include <cmath>

#include "core/support/error.h"
#include "core/support/text.h"
#include "profiler/trace/file.h"
#include "tuner/reports/reports.h"

namespace megaloom {
namespace {

constexpr double kPlotWidth = 900;
/// Okabe and Ito's, which stay apart under colour blindness, and then greys.
constexpr std::array kColours = {"#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9",
                                 "#d55e00", "#f0e442", "#555",    "#999",    "#bbb"};

std::string svg(double height, const std::string& contents) {
  return fmt::format(R"(<svg viewBox="-70 -10 {} {}" role="img">{}</svg>)"
                     "\n",
                     kPlotWidth + 90, height + 40, contents);
}

std::string label(double x, double y, const char* anchor, const std::string& text) {
  return fmt::format(R"(<text x="{:.0f}" y="{:.0f}" text-anchor="{}">{}</text>)", x, y, anchor, text);
}

/// Every trial in turn, and the best so far. Those far off the best, and failures, sit on the top edge.
std::string convergence_plot(const std::vector<Trial>& trials, const Trial& best) {
  constexpr double kHeight = 200;
  const double low = 0.99 * best.scaled_us;
  const double high = std::max(1.15 * best.scaled_us, 1.02 * trials[0].scaled_us);
  const auto y_of = [&](double time) { return kHeight * (high - std::min(time, high)) / (high - low); };
  std::string dots;
  std::string line;
  double so_far = INFINITY;
  for (std::size_t index = 0; index < trials.size(); ++index) {
    const Trial& trial = trials[index];
    const double x = kPlotWidth * (static_cast<double>(index) + 0.5) / static_cast<double>(trials.size());
    if (trial.is_ok() && trial.scaled_us < so_far) {
      line += fmt::format(fmt::runtime(line.empty() ? "M{:.1f} {:.1f}" : "H{:.1f}V{:.1f}"), x,
                          y_of(so_far = trial.scaled_us));
    } else if (index % (trials.size() / 2000 + 1) != 0) {
      continue;
    }
    dots += fmt::format(
        R"(<circle cx="{:.1f}" cy="{:.1f}" r="3" opacity=".7" fill="{}"><title>trial {}: {} {}</title></circle>)", x,
        trial.is_ok() ? y_of(trial.scaled_us) : 0, trial.is_ok() ? "#56b4e9" : "#d55e00", trial.id,
        trial.is_ok() ? fmt::format("{:.1f} us", trial.scaled_us) : to_text(trial.verdict),
        markup_text(to_text(trial.changes)));
  }
  return svg(
      kHeight,
      fmt::format(
          R"(<path fill="none" stroke="#999" d="M0 0V{0}H{1}"/>{2}<path fill="none" stroke="#0072b2" stroke-width="2" d="{3}H{1}"/>)",
          kHeight, kPlotWidth, dots, line) +
          label(-6, 8, "end", fmt::format("{:.0f} us", high)) +
          label(-6, y_of(best.scaled_us) + 4, "end", fmt::format("{:.0f} us", best.scaled_us)) +
          label(0, kHeight + 18, "start", "trial 1") +
          label(kPlotWidth, kHeight + 18, "end", std::to_string(trials.size())));
}

/// A lane for each SM, coloured from when a task has its inputs until it ends. So white is waiting.
std::string timeline_plot(const trace::Trace& trace, const std::vector<std::string>& roles, double from, double to) {
  const trace::Step& step = trace.steps.front();
  const auto duration = static_cast<double>(std::max<trace::Time>(step.end - step.start, 1));
  const auto x_of = [&](trace::Time time) {
    return kPlotWidth * std::clamp((static_cast<double>(time - step.start) / duration - from) / (to - from), 0.0, 1.0);
  };
  std::vector<std::string> paths(roles.size());
  for (const trace::Span& span : std::span(trace.spans).first(step.spans)) {
    const double width = x_of(span.end()) - x_of(span.ready());
    if (width < 0.2) continue;
    paths[std::ranges::find(roles, trace.operator_of(span).role) - roles.begin()] +=
        fmt::format("M{:.1f} {}h{:.1f}", x_of(span.ready()), 2 * span.worker, width);
  }
  std::string contents;
  for (std::size_t role = 0; role < roles.size(); ++role) {
    contents += fmt::format(R"(<path stroke="{}" stroke-width="2" d="{}"/>)",
                            kColours.at(std::min(role, kColours.size() - 1)), paths[role]);
  }
  const double height = 2.0 * trace.workers;
  return svg(height, contents + label(-6, 8, "end", "SM 0") +
                         label(-6, height, "end", std::to_string(trace.workers - 1)) +
                         label(0, height + 18, "start", fmt::format("{:.0f} us", from * duration / 1e3)) +
                         label(kPlotWidth, height + 18, "end", fmt::format("{:.0f} us", to * duration / 1e3)));
}

std::string timelines(const trace::Trace& trace) {
  std::map<std::string, trace::Time> busy;
  for (const trace::Span& span : trace.spans) busy[trace.operator_of(span).role] += span.end() - span.ready();
  std::vector<std::string> roles;
  roles.reserve(busy.size());
  for (const auto& [role, time] : busy) roles.push_back(role);
  std::ranges::stable_sort(roles, std::greater(), [&](const std::string& role) { return busy[role]; });
  std::string legend;
  for (std::size_t role = 0; role < roles.size(); ++role) {
    legend += fmt::format(R"(<span style="color:{}">&#9632;</span>&nbsp;{} )",
                          kColours.at(std::min(role, kColours.size() - 1)), markup_text(roles[role]));
  }
  return fmt::format("<h3>A step of the winner, {}: whole, and a tenth of it</h3>\n<p>{}</p>\n{}{}",
                     to_text(trace.provenance.source), legend, timeline_plot(trace, roles, 0, 1),
                     timeline_plot(trace, roles, 0.3, 0.4));
}

std::string section(const StudyTrials& one, Database& database) {
  const auto& [study, trials] = one;
  const char* source = to_text(study.key.source);
  std::string text =
      fmt::format(R"(<h2>{0} at batch {1}, context {2} <span class="{3}">{3}</span></h2>)"
                  "\n<p>Study {4}: {5}; {6}; Megaloom {7}.</p>\n",
                  markup_text(study.origin.label), study.key.batch, study.key.context, source, study.id,
                  markup_text(study.key.device), markup_text(study.key.toolchain), markup_text(study.key.generator));
  if (study.winner != 0)
    text += fmt::format("<p>Trial {} won with <b>{:.1f} us {}</b>{}. The memory floor is {:.1f} us.</p>\n",
                        study.winner, study.winner_us, source,
                        trials.empty() ? "" : token_rate(study.key, trials.front(), study.winner_us), study.floor_us);
  const std::vector<Trial> best = database.best(study.id, 10);
  if (best.empty() || trials.empty()) return text + "<p>No trial works.</p>\n";
  text += fmt::format("<table><tr><th>trial<th>us {}<th>changes\n", source);
  for (const Trial& trial : best) {
    text += fmt::format("<tr><td>{}<td>{:.1f}{}<td>{}\n", trial.id, trial.scaled_us,
                        token_rate(study.key, trial, trial.scaled_us),
                        trial.changes.empty() ? "default" : markup_text(to_text(trial.changes)));
  }
  text += fmt::format("</table>\n<h3>Convergence, {}</h3>\n{}", source, convergence_plot(trials, best.front()));
  const std::string bytes = database.winner_trace(study.id);
  if (bytes.empty()) return text;
  try {
    return text + timelines(trace::decode(bytes, "The winner's trace"));
  } catch (const InputError& error) {
    return text + "<p>" + markup_text(error.what()) + "</p>\n";  // the trials are still worth showing
  }
}

}  // namespace

std::string trials_to_html(const std::vector<StudyTrials>& studies, Database& database) {
  return R"(<!DOCTYPE html>
<html lang="en"><meta charset="utf-8"><title>Megaloom results</title>
<style>
body { font: 15px/1.4 system-ui, sans-serif; max-width: 1000px; margin: 2em auto; padding: 0 1em; color: #222; background: #fff }
td, th { text-align: left; padding: 0 1.5em 0 0 } text { font-size: 13px; fill: #555 }
.measured, .predicted { font-size: 70%; padding: .1em .5em; border-radius: .3em }
.measured { background: #0072b2; color: #fff } .predicted { border: 2px dashed #d55e00; color: #d55e00 }
</style>
<h1>Megaloom results</h1>
)" + join(studies, "", [&](const StudyTrials& study) { return section(study, database); }) +
         "</html>\n";
}

}  // namespace megaloom
