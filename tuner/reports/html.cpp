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

/// A dot, or on the top edge a triangle for a time above the scale and a cross for a failure.
std::string trial_mark(const Trial& trial, double x, double y, bool is_above) {
  const std::string title =
      fmt::format("<title>trial {}: {} {}</title>", trial.id,
                  trial.is_ok() ? fmt::format("{:.1f} us", trial.scaled_us) : to_text(trial.verdict),
                  markup_text(to_text(trial.changes)));
  if (!trial.is_ok())
    return fmt::format(R"(<path stroke="#d55e00" stroke-width="2" d="M{:.1f} -3l6 6m0 -6l-6 6">{}</path>)", x - 3,
                       title);
  if (is_above) return fmt::format(R"(<path class="above" fill="#555" d="M{:.1f} -5l4 8h-8z">{}</path>)", x, title);
  return fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3" opacity=".7" fill="#56b4e9">{}</circle>)", x, y, title);
}

/// Every trial in turn, and the best so far.
std::string convergence_plot(const std::vector<Trial>& trials, const Trial& best) {
  constexpr double kHeight = 200;
  const double low = 0.99 * best.scaled_us;
  const double high = std::max(1.15 * best.scaled_us, 1.02 * trials[0].scaled_us);
  const auto y_of = [&](double time) { return kHeight * (high - std::min(time, high)) / (high - low); };
  std::string marks;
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
    marks += trial_mark(trial, x, y_of(trial.scaled_us), trial.scaled_us > high);
  }
  std::string key = "The line is the best so far.";
  if (const auto above = std::ranges::count_if(trials, [&](const Trial& trial) { return trial.scaled_us > high; }))
    key += fmt::format(" &#9650; {} above the scale, up to {:.0f} us.", above,
                       std::ranges::max(trials, {}, &Trial::scaled_us).scaled_us);
  if (const auto failed = std::ranges::count(trials, false, &Trial::is_ok))
    key += fmt::format(" &#215; {} failed.", failed);
  return svg(
      kHeight,
      fmt::format(
          R"(<path fill="none" stroke="#999" d="M0 0V{0}H{1}"/>{2}<path fill="none" stroke="#0072b2" stroke-width="2" d="{3}H{1}"/>)",
          kHeight, kPlotWidth, marks, line) +
          label(-6, 8, "end", fmt::format("{:.0f} us", high)) +
          label(-6, y_of(best.scaled_us) + 4, "end", fmt::format("{:.0f} us", best.scaled_us)) +
          label(0, kHeight + 18, "start", fmt::format("trial {}", trials.front().id)) +
          label(kPlotWidth / 2, kHeight + 18, "middle", key) +
          label(kPlotWidth, kHeight + 18, "end", std::to_string(trials.back().id)));
}

/// A role keeps the colour that it was first given, all down the page.
class RoleColours {
 public:
  const char* operator()(const std::string& role) {
    return kColours.at(std::min(places_.emplace(role, places_.size()).first->second, kColours.size() - 1));
  }

 private:
  std::map<std::string, std::size_t> places_;
};

/// A lane for each SM, coloured from when a task has its inputs until it ends. So white is waiting.
std::string timeline_plot(const trace::Trace& trace, const std::vector<std::string>& roles, RoleColours& colour,
                          double from, double to) {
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
    contents += fmt::format(R"(<path stroke="{}" stroke-width="2" d="{}"/>)", colour(roles[role]), paths[role]);
  }
  const double height = 2.0 * trace.workers;
  return svg(height, contents + label(-6, 8, "end", "SM 0") +
                         label(-6, height, "end", std::to_string(trace.workers - 1)) +
                         label(0, height + 18, "start", fmt::format("{:.0f} us", from * duration / 1e3)) +
                         label(kPlotWidth, height + 18, "end", fmt::format("{:.0f} us", to * duration / 1e3)));
}

std::string timelines(const trace::Trace& trace, RoleColours& colour) {
  std::map<std::string, trace::Time> busy;
  for (const trace::Span& span : trace.spans) busy[trace.operator_of(span).role] += span.end() - span.ready();
  std::vector<std::string> roles;
  roles.reserve(busy.size());
  for (const auto& [role, time] : busy) roles.push_back(role);
  std::ranges::stable_sort(roles, std::greater(), [&](const std::string& role) { return busy[role]; });
  std::string legend;
  for (const std::string& role : roles)
    legend += fmt::format(R"(<span style="color:{}">&#9632;</span>&nbsp;{} )", colour(role), markup_text(role));
  return fmt::format("<h3>A step of the winner, {}: whole, and a tenth of it</h3>\n<p>{}</p>\n{}{}",
                     to_text(trace.provenance.source), legend, timeline_plot(trace, roles, colour, 0, 1),
                     timeline_plot(trace, roles, colour, 0.3, 0.4));
}

std::string changes_of(const Trial& trial) {
  return trial.changes.empty() ? "default" : markup_text(to_text(trial.changes));
}

/// Both times are the trials', which are on one scale.
std::string summary_row(const StoredStudy& study, Database& database) {
  const std::optional<Trial> plain = database.default_trial(study.id);
  std::string row =
      fmt::format(R"(<tr><td><a href="#study-{0}">{0}</a><td>{1}<td>{2}<td>{3}<td><span class="{4}">{4}</span><td>{5})",
                  study.id, markup_text(study.origin.label), study.key.batch, study.key.context,
                  to_text(study.key.source), plain ? fmt::format("{:.1f}", plain->scaled_us) : "-");
  if (study.winner == 0) return row + "<td>-<td>-<td>no winner yet\n";
  const Trial winner = database.trial(study.winner);
  return row + fmt::format("<td><b>{:.1f}</b><td>{}<td>{}\n", winner.scaled_us,
                           plain ? fmt::format("{:.1f}%", 100 * (1 - winner.scaled_us / plain->scaled_us)) : "-",
                           changes_of(winner));
}

/// The fastest, and the winner and the default wherever they rank.
std::string trials_table(const StoredStudy& study, std::vector<Trial> listed, Database& database) {
  const std::optional<Trial> plain = database.default_trial(study.id);
  for (const TrialId id : {study.winner, plain ? plain->id : 0}) {
    if (id != 0 && std::ranges::count(listed, id, &Trial::id) == 0) listed.push_back(database.trial(id));
  }
  std::ranges::stable_sort(listed, {}, &Trial::scaled_us);
  std::string text =
      fmt::format("<table><tr><th>trial<th>us {}<th>against the default<th>changes\n", to_text(study.key.source));
  for (const Trial& trial : listed) {
    text += fmt::format(
        "<tr{}><td>{}{}<td>{:.1f}{}<td>{}<td>{}\n", trial.id == study.winner ? R"( class="winner")" : "", trial.id,
        trial.id == study.winner ? ", the winner" : "", trial.scaled_us, token_rate(study.key, trial, trial.scaled_us),
        plain ? fmt::format("{:+.1f}%", 100 * (trial.scaled_us / plain->scaled_us - 1)) : "-", changes_of(trial));
  }
  return text + "</table>\n";
}

std::string section(const StudyTrials& one, Database& database, RoleColours& colour) {
  const StoredStudy& study = one.study;
  std::vector<Trial> trials = one.trials;
  std::ranges::sort(trials, {}, &Trial::id);
  const char* source = to_text(study.key.source);
  std::string text =
      fmt::format(R"(<h2 id="study-{4}">{0} at batch {1}, context {2} <span class="{3}">{3}</span></h2>)"
                  "\n<p>Study {4}: {5}; {6}; Megaloom {7}.</p>\n",
                  markup_text(study.origin.label), study.key.batch, study.key.context, source, study.id,
                  markup_text(study.key.device), markup_text(study.key.toolchain), markup_text(study.key.generator));
  if (study.winner != 0)
    text += fmt::format(
        "<p>Trial {} won with <b>{:.1f} us {}</b>{} in the final round. The memory floor is {:.1f} us.</p>\n",
        study.winner, study.winner_us, source,
        trials.empty() ? "" : token_rate(study.key, trials.front(), study.winner_us), study.floor_us);
  const std::vector<Trial> best = database.best(study.id, 10);
  if (best.empty() || trials.empty()) return text + "<p>No trial works.</p>\n";
  text += fmt::format("{}<h3>Convergence, {}</h3>\n{}", trials_table(study, best, database), source,
                      convergence_plot(trials, best.front()));
  const std::string bytes = database.winner_trace(study.id);
  if (bytes.empty()) return text;
  try {
    return text + timelines(trace::decode(bytes, "The winner's trace"), colour);
  } catch (const InputError& error) {
    return text + "<p>" + markup_text(error.what()) + "</p>\n";  // the trials are still worth showing
  }
}

}  // namespace

std::string trials_to_html(const std::vector<StudyTrials>& studies, Database& database) {
  RoleColours colour;
  return R"(<!DOCTYPE html>
<html lang="en"><meta charset="utf-8"><title>Megaloom results</title>
<style>
body { font: 15px/1.4 system-ui, sans-serif; max-width: 1000px; margin: 2em auto; padding: 0 1em; color: #222; background: #fff }
td, th { text-align: left; padding: 0 1.5em 0 0 } text { font-size: 13px; fill: #555 }
.measured, .predicted { font-size: 70%; padding: .1em .5em; border-radius: .3em }
.measured { background: #0072b2; color: #fff } .predicted { border: 2px dashed #d55e00; color: #d55e00 }
td:not(:last-child), th { white-space: nowrap } h1 + table td:nth-child(2) { white-space: normal } td { vertical-align: top } .winner { font-weight: bold }
</style>
<h1>Megaloom results</h1>
<table><tr><th>study<th>workload<th>batch<th>context<th>times<th>default, us<th>winner, us<th>gain<th>the winner's changes
)" + join(studies, "", [&](const StudyTrials& one) { return summary_row(one.study, database); }) +
         "</table>\n" + join(studies, "", [&](const StudyTrials& study) { return section(study, database, colour); }) +
         "</html>\n";
}

}  // namespace megaloom
