#include "gui/views/causes_panel.h"

#include <QJsonArray>

#include "gui/support/text.h"

namespace megaloom::gui {
namespace {

Knobs knobs_in(const QJsonValue& json) {
  Knobs knobs;
  for (const QString& name : json.toObject().keys()) knobs[name.toStdString()] = json[name].toString().toStdString();
  return knobs;
}

Advice advice_in(const QJsonValue& json) {
  return {knobs_in(json["set"]), knobs_in(json["changes"]), json["gain_us"].toDouble()};
}

bool is_same_cause(const QJsonValue& json, const trace::Cause& cause) {
  const auto text = [&](const char* key) { return json[key].toString().toStdString(); };
  return text("state") == trace::kStateNames.at(static_cast<std::size_t>(cause.state)) && text("role") == cause.role &&
         text("producer") == cause.producer;
}

}  // namespace

CausesPanel::CausesPanel() {
  table_->set_placeholder("Why a step is slower than its memory floor, once a timeline is on show");
  apply_->setToolTip("Makes this change under Explore, and predicts its timeline");
  lay_out(this, QBoxLayout::TopToBottom, {{table_, 1}, row_of({{summary_, 1}, apply_}, {2, 6})});
  connect(apply_, &QPushButton::clicked, this, [this] { Q_EMIT chosen(Advice(best_)); });
  say("");
}

void CausesPanel::set_shown(const Shown& shown, const char* whose) {
  shown_ = shown;
  whose_ = whose;
  adviser_.cancel();
  say(shown.timeline ? "Looking for changes to try…" : "");
  if (!shown.timeline) return table_->set_rows(0, {});
  fill(std::vector<Advice>(shown.timeline->analysis.causes.size()));
  table_->scrollToTop();
  adviser_.advise(
      shown.timeline, [this](const QJsonObject& report) { take_report(report); },
      [this](const QString& why) {
        say("No advice. Point here to see why.");
        summary_->setToolTip(plain_tooltip(why));
      });
}

void CausesPanel::take_report(const QJsonObject& report) {
  const std::vector<trace::Cause>& causes = shown_.timeline->analysis.causes;
  std::vector<Advice> by_cause(causes.size());
  for (const QJsonValue entry : report["causes"].toArray()) {
    const auto cause = std::ranges::find_if(causes, [&](const trace::Cause& one) { return is_same_cause(entry, one); });
    if (cause != causes.end()) by_cause[cause - causes.begin()] = advice_in(entry["advice"]);
  }
  const std::vector<int> selected = table_->selected_rows();
  fill(by_cause);
  for (const int row : selected) table_->select(row);

  best_ = advice_in(report["advice"][0]);
  if (best_.edits.empty()) return say("No change of one knob is predicted to gain half a percent.");
  say(formatted("Try {} first: {:.1f} µs ({:.1f}%) faster, predicted", to_text(best_.edits), best_.gain_us,
                100 * best_.gain_us / shown_.timeline->analysis.span_us));
  apply_->setEnabled(true);
}

void CausesPanel::fill(const std::vector<Advice>& by_cause) {
  const auto cause = [timeline = shown_.timeline](int row) -> const trace::Cause& {
    return timeline->analysis.causes[row];
  };
  const auto if_advised = [by_cause](auto value) {
    return [=](int row) { return by_cause[row].edits.empty() ? QVariant() : QVariant(value(by_cause[row])); };
  };
  const double largest = by_cause.empty() ? 1 : std::max(cause(0).over_floor_us, 1e-9);
  table_->set_rows(
      static_cast<int>(by_cause.size()),
      {{.title = "Cause" + whose_,
        .meaning = "What the critical path was doing. Click to mark it on the timeline.",
        .value = [=](int row) { return to_qt(cause(row).title()); },
        .swatch = [cause, hues = shown_.hues](int row) { return hues(cause(row).role); }},
       {.title = formatted("Over floor, µs {}", to_text(shown_.timeline->trace.provenance.source)),
        .meaning = "The part of its time on the path in which memory stood idle",
        .value = [=](int row) { return cause(row).over_floor_us; },
        .format = decimals(1),
        .bar = [=](int row) { return cause(row).over_floor_us / largest; }},
       {.title = "Try",
        .meaning = "The best change that eases it. Click to apply that.",
        .value = if_advised([](const Advice& advice) { return to_qt(to_text(advice.edits)); }),
        .follow = [this, by_cause](int row) { Q_EMIT chosen(by_cause[row]); }},
       {"Predicted gain", "Microseconds that the change would take off the whole step",
        if_advised([](const Advice& advice) { return advice.gain_us; }), decimals(1)},
       {"On path", "Microseconds on the critical path", [=](int row) { return cause(row).path_us; }, decimals(1)},
       {"Longest", "Microseconds of its longest stretch", [=](int row) { return cause(row).worst_us; }, decimals(2)}});
}

void CausesPanel::say(const QString& text) {
  summary_->setText(text);
  summary_->setToolTip({});
  apply_->setEnabled(false);
}

}  // namespace megaloom::gui
