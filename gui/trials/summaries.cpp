#include "gui/trials/summaries.h"

#include "core/support/statistics.h"
#include "gui/support/text.h"

namespace megaloom::gui {
namespace {

QVariant if_known(double time) { return time > 0 ? QVariant(time) : QVariant(); }

/// From the least value to where all but the outliers end, with a margin.
std::pair<double, double> useful_range(std::vector<double> values) {
  std::ranges::sort(values);
  const double high = std::min(values.back(), std::max(values[values.size() * 19 / 20], 1.15 * values.front()));
  const double margin = std::max(0.06 * (high - values.front()), 0.002 * high);
  return {values.front() - margin, high + margin};
}

std::function<QString(int)> describer(const SharedStore& store) {
  return
      [store](int row) { return trial_title(*store, store->trials[row]) + "\n" + trial_details(store->trials[row]); };
}

}  // namespace

QString trial_title(const Store& store, const Trial& trial) {
  if (!trial.is_ok()) return formatted("trial {}: {}", trial.id, to_text(trial.verdict));
  return formatted("trial {}: {:.1f} µs {}", trial.id, trial.scaled_us, to_text(store.study.key.source));
}

QString study_title(const Store::Entry& entry) {
  const Study& key = entry.study.key;
  return formatted("{}: {}, batch {}, context {}{}{}, {} on {}; {} trials", entry.study.id, entry.study.origin.label,
                   key.batch, key.context, key.routing.empty() ? "" : ", routing ", key.routing_name(),
                   to_text(key.source), key.device, entry.trials);
}

QString trial_details(const Trial& trial) {
  return to_qt((trial.changes.empty() ? "default" : to_text(trial.changes)) +
               (trial.detail.empty() ? "" : "  —  " + trial.detail));
}

std::vector<Column> trial_columns(const SharedStore& store) {
  const auto trial = [store](int row) -> const Trial& { return store->trials[row]; };
  const auto verdict = [store, trial](int row) {
    return QString(trial(row).id == store->study.winner ? "winner" : to_text(trial(row).verdict));
  };
  return {{"Trial", "", [=](int row) { return qlonglong{trial(row).id}; }, decimals(0)},
          {"Verdict", "", verdict},
          {formatted("µs {}", to_text(store->study.key.source)),
           "The median, scaled by the incumbent's time on that GPU at that moment",
           [=](int row) { return if_known(trial(row).scaled_us); }, decimals(1)},
          {"Changed knobs", "And why a trial failed", [=](int row) { return trial_details(trial(row)); }}};
}

std::vector<Column> effect_columns(const SharedStore& store) {
  const auto effect = [store](int row) -> const KnobEffect& { return store->effects[row]; };
  double largest = 1e-9;
  for (const KnobEffect& one : store->effects) largest = std::max(largest, std::abs(one.change.value_or(0)));
  const auto change = [effect](int row) {
    const std::optional<double> known = effect(row).change;
    return known ? QVariant(100 * *known) : QVariant();
  };
  return {{"Knob", "Click to list its trials.",
           [=](int row) { return formatted("{}={}", effect(row).knob, effect(row).value); }},
          {formatted("Effect, {}", to_text(store->study.key.source)),
           "Against the knob's default: the median over pairs of trials that differ only in it, or else a fit to all "
           "trials",
           change,
           with_sign(1, "%"),
           {},
           [=](int row) { return effect(row).change.value_or(0) / largest; }},
          {"Pairs", "With none, the effect is fitted", [=](int row) { return effect(row).pairs; }, decimals(0)},
          {"Failed", "Trials with this value that failed", [=](int row) { return effect(row).failed; }, decimals(0)},
          {"Best", "Microseconds of the fastest trial with this value",
           [=](int row) { return if_known(effect(row).best_us); }, decimals(1)}};
}

Plot::Data convergence_of(const SharedStore& store) {
  const Source source = store->study.key.source;
  Plot::Data plot = {.title = formatted("Convergence, µs {}", to_text(source)),
                     .x_label = "trials in turn; the line is the best so far",
                     .is_predicted = source == Source::kPredicted,
                     .note = "No trial has worked yet.",
                     .describe = describer(store)};
  std::vector<double> times;
  for (const Trial& trial : store->trials) {
    const auto row = static_cast<int>(plot.points.size());
    const QPointF at(row + 1, trial.is_ok() ? trial.scaled_us : INFINITY);
    plot.points.push_back({at, row, !trial.is_ok()});
    if (!trial.is_ok()) continue;
    times.push_back(trial.scaled_us);
    if (!plot.line.empty() && at.y() >= plot.line.back().y()) continue;
    if (!plot.line.empty()) plot.line << QPointF(at.x(), plot.line.back().y());
    plot.line << at;
  }
  if (times.empty()) return plot;
  const double end = std::max(static_cast<double>(plot.points.size() + 1), 10.0);
  plot.line << QPointF(end, plot.line.back().y());
  const auto [low, high] = useful_range(times);
  plot.range = {0, low, end, high - low};
  return plot;
}

Plot::Data accuracy_of(const SharedStore& store) {
  Plot::Data plot = {.title = "µs measured, against predicted",
                     .note = "This study has no measured trial with a prediction.",
                     .describe = describer(store)};
  std::vector<double> times;
  std::vector<double> errors;
  for (int row = 0; store->study.key.source == Source::kMeasured && row < std::ssize(store->trials); ++row) {
    const Trial& trial = store->trials[row];
    if (!trial.is_ok() || trial.predicted_us <= 0) continue;
    plot.points.push_back({{trial.predicted_us, trial.scaled_us}, row});
    times.insert(times.end(), {trial.predicted_us, trial.scaled_us});
    errors.push_back(std::abs(trial.predicted_us / trial.scaled_us - 1));
  }
  if (times.empty()) return plot;
  const auto [low, high] = useful_range(times);
  plot.range = {low, low, high - low, high - low};
  plot.line = {plot.range.topLeft(), plot.range.bottomRight()};
  plot.x_label = formatted("µs predicted; median error {:.1f}%", 100 * median(errors));
  return plot;
}

}  // namespace megaloom::gui
