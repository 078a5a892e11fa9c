#include "gui/explore/explore_panel.h"

#include <QJsonArray>
#include <QJsonDocument>
#include <QJsonObject>
#include <QLineEdit>

#include "core/ir/cards.h"
#include "core/precision_text.h"
#include "gui/support/text.h"
#include "workloads/models/presets.h"

namespace megaloom::gui {

QSpinBox* ExplorePanel::spin_box(const char* name, int least, int most) {
  auto* box = named<QSpinBox>(name);
  box->setRange(least, most);
  box->setKeyboardTracking(false);
  return box;
}

QComboBox* ExplorePanel::text_box(const char* name, const QStringList& choices) {
  auto* box = named<QComboBox>(name);
  box->setEditable(true);
  box->setInsertPolicy(QComboBox::NoInsert);
  box->setSizeAdjustPolicy(QComboBox::AdjustToMinimumContentsLengthWithIcon);
  box->addItems(choices);
  return box;
}

ExplorePanel::ExplorePanel() {
  const auto job_button = [this](const char* name, Job::Kind kind) {
    auto* button = named<QPushButton>(name, QString(name) + "…");
    button->setMinimumWidth(fontMetrics().horizontalAdvance(button->text()) + 14);
    connect(button, &QPushButton::clicked, this, [this, kind] { Q_EMIT job_wanted(kind); });
    return button;
  };
  jobs_ = row_of({job_button("Measure", Job::Kind::kMeasure), job_button("Tune", Job::Kind::kTune),
                  job_button("Export", Job::Kind::kExport)},
                 {0, 4});
  reset_->setToolTip("Puts every knob back. Those in bold are not at their default.");
  lay_out(this, QBoxLayout::TopToBottom,
          {make_fields(), explanation_, row_of({{new QLabel("Knobs"), 1}, reset_}), {knobs_, 1}, status_, jobs_},
          {6, 6});
  connect(knobs_, &KnobForm::edited, this, &ExplorePanel::take_knob);
  connect(reset_, &QPushButton::clicked, this, [this] {
    candidate_.pinned.clear();
    origin_.name.clear();
    last_knob_.clear();
    start_prediction();
  });
  connect(costs_, &QCheckBox::clicked, this, [this](bool is_wanted) {
    candidate_.costs = is_wanted ? origin_.costs : nullptr;
    last_knob_.clear();
    last_us_ = 0;
    start_prediction();
  });
  adopt({});
}

QWidget* ExplorePanel::make_fields() {
  for (const Preset& preset : presets()) workload_->addItem(preset.name);
  workload_->lineEdit()->setPlaceholderText("a preset or a folder");
  layers_->setSpecialValueText("all");
  quantize_->addItem("as stored", "");
  for (const std::string& format : quantize_choices()) quantize_->addItem(to_qt(format), to_qt(format));
  quantize_->setToolTip("Rounds the layers' weights to this format, at load");
  for (const std::string& type : kv_cache_choices()) kv_cache_->addItem(to_qt(type + " KV"), to_qt(type));
  kv_cache_->setToolTip("The type of the KV cache");
  step_->addItems({"sequences", "prompt"});
  step_->setToolTip("A step decodes this many sequences, or prefills this many tokens of one prompt");
  for (const Card& card : cards()) card_->addItem(card.flag);
  card_->setToolTip("A card, or a file from megaloom calibrate");
  routing_->setToolTip("uniform, skewed, or a file from megaloom run --save-routing");
  auto* widget = new QWidget;
  fields_ = new QFormLayout(widget);
  fields_->setContentsMargins({});
  fields_->setVerticalSpacing(3);
  fields_->addRow("Workload", workload_);
  fields_->addRow("Layers", layers_);
  fields_->addRow("Precision", row_of({{quantize_, 1}, {kv_cache_, 1}}, {0, 3}));
  fields_->addRow("Batch", row_of({{batch_, 1}, step_}, {0, 3}));
  fields_->addRow("Context", context_);
  fields_->addRow("Routing", routing_);
  fields_->addRow("Predict for", card_);
  fields_->addRow(costs_);
  costs_->setToolTip("Predicts with what each task and hop cost in the measured trace, which holds for its own shape");
  for (QSpinBox* box : {layers_, batch_, context_})
    connect(box, &QSpinBox::valueChanged, this, &ExplorePanel::take_fields);
  for (QComboBox* box : {workload_, quantize_, kv_cache_, step_, routing_, card_}) {
    connect(box, &QComboBox::activated, this, &ExplorePanel::take_fields);
    if (box->isEditable()) connect(box->lineEdit(), &QLineEdit::editingFinished, this, &ExplorePanel::take_fields);
  }
  return widget;
}

void ExplorePanel::show_candidate() {
  const std::array<QSignalBlocker, 3> quiet = {QSignalBlocker(layers_), QSignalBlocker(batch_),
                                               QSignalBlocker(context_)};
  const auto put = [](QComboBox* box, const std::string& text) {
    box->setCurrentIndex(box->findText(QString::fromStdString(text)));
    box->setEditText(QString::fromStdString(text));
  };
  put(workload_, candidate_.workload);
  put(routing_, candidate_.routing.empty() ? "uniform" : candidate_.routing);
  put(card_, candidate_.card);
  layers_->setValue(candidate_.layers);
  quantize_->setCurrentIndex(quantize_->findData(to_qt(candidate_.precision.quantize)));
  kv_cache_->setCurrentIndex(kv_cache_->findData(to_qt(candidate_.precision.kv_cache)));
  batch_->setValue(candidate_.batch);
  step_->setCurrentIndex(candidate_.is_prompt ? 1 : 0);
  context_->setValue(candidate_.context);
  costs_->setVisible(origin_.costs != nullptr);
  costs_->setChecked(candidate_.costs != nullptr);
}

void ExplorePanel::adopt(const Candidate& candidate, const QString& name) {
  tracer_.cancel();
  origin_ = {name, candidate.pinned, candidate.costs};
  candidate_ = candidate;
  last_knob_.clear();
  last_us_ = 0;
  show_candidate();
  status_->setText(candidate.workload.empty() ? "Pick a workload." : "Edit a knob to predict its timeline.");
  inspect();
}

void ExplorePanel::predict(const Candidate& candidate) {
  origin_ = {.costs = candidate.costs ? candidate.costs : origin_.costs};
  candidate_ = candidate;
  last_knob_.clear();
  last_us_ = 0;
  show_candidate();
  start_prediction();
}

void ExplorePanel::apply(const Knobs& edits, const Knobs& changes) {
  for (const auto& [knob, value] : edits) note_edit(knob, value);
  candidate_.pinned = changes;
  candidate_.is_stored = false;
  start_prediction();
}

QString ExplorePanel::title_of(const trace::Trace& predicted) const {
  if (origin_.name.isEmpty()) return candidate_.pinned.empty() ? "default knobs" : to_qt(to_text(candidate_.pinned));
  Knobs edits;  // less those that were refused
  std::ranges::set_intersection(origin_.edits, predicted.knobs, std::inserter(edits, edits.end()));
  return origin_.name + (edits.empty() ? "" : " with " + to_qt(to_text(edits)));
}

void ExplorePanel::focus_knob(const std::string& knob) {
  auto* box = knob.empty() ? nullptr : knobs_->findChild<QComboBox*>(to_qt(knob));
  if (box == nullptr) return;
  knobs_->ensureWidgetVisible(box);
  box->setFocus();
}

void ExplorePanel::take_fields() {
  const auto text_of = [](const QComboBox* box) { return box->currentText().trimmed().toStdString(); };
  const auto value_of = [](const QComboBox* box) { return box->currentData().toString().toStdString(); };
  Candidate edited = {text_of(workload_),
                      layers_->value(),
                      {value_of(quantize_), value_of(kv_cache_)},
                      batch_->value(),
                      step_->currentIndex() == 1,
                      context_->value(),
                      text_of(routing_) == "uniform" ? "" : text_of(routing_),
                      candidate_.pinned,
                      text_of(card_),
                      candidate_.is_stored};
  if (edited.workload != candidate_.workload) {  // another model has other knobs, layers, formats and experts
    edited.pinned.clear();
    edited.routing.clear();
    edited.layers = 0;
    edited.precision = {};
  }
  Candidate before = candidate_;
  before.costs = nullptr;  // they hold for one shape on one card
  if (edited != before && !edited.workload.empty()) predict(edited);
}

void ExplorePanel::take_knob(const std::string& knob, const std::string& value, bool is_default) {
  candidate_.pinned[knob] = value;
  if (is_default) candidate_.pinned.erase(knob);
  note_edit(knob, value);
  start_prediction();
}

void ExplorePanel::note_edit(const std::string& knob, const std::string& value) {
  last_knob_ = knob;
  origin_.edits[knob] = value;
  if (origin_.knobs.contains(knob) && origin_.knobs.at(knob) == value) origin_.edits.erase(knob);
}

void ExplorePanel::inspect() {
  explanation_->hide();
  knobs_->clear_explanations();
  reset_->setEnabled(!candidate_.pinned.empty());
  jobs_->setEnabled(!candidate_.workload.empty());
  for (const char* name : {"Tune", "Export"}) jobs_->findChild<QWidget*>(name)->setEnabled(!candidate_.is_prompt);
  if (candidate_.workload.empty()) return inspection_.abandon();
  inspection_.start(candidate_.command("inspect", candidate_.predicted() << "--json"), [this](const Outcome& outcome) {
    if (outcome.is_ok()) return take_inspection(outcome.output);
    if (last_knob_.empty()) knobs_->set_knobs({});
    refuse(outcome.error);
  });
}

void ExplorePanel::take_inspection(const QByteArray& json) {
  const QJsonObject report = QJsonDocument::fromJson(json).object();
  std::vector<Knob> knobs;
  candidate_.pinned.clear();
  candidate_.is_stored = false;
  for (const QJsonValue entry : report["knobs"].toArray()) {
    const auto text = [&](const char* key) { return entry[key].toString().toStdString(); };
    Knob& knob = knobs.emplace_back(Knob{text("name"), text("value"), text("default"), {}, text("meaning")});
    for (const QJsonValue choice : entry["choices"].toArray()) knob.choices.push_back(choice.toString().toStdString());
    // Defaults follow other knobs, which a needless pin would stop.
    if (knob.value != knob.fallback) candidate_.pinned[knob.name] = knob.value;
  }
  knobs_->set_knobs(knobs);
  reset_->setEnabled(!candidate_.pinned.empty());
  const bool has_routing = report["experts"].toInt() > 0 || !candidate_.routing.empty();
  for (QWidget* part : {static_cast<QWidget*>(routing_), fields_->labelForField(routing_)})
    part->setEnabled(has_routing);
}

void ExplorePanel::start_prediction() {
  inspect();
  status_->setText("Predicting…");
  tracer_.predict(
      candidate_,
      [this](const SharedTimeline& timeline, const QJsonObject& report) { take_prediction(timeline, report); },
      [this](const QString& why) { refuse(why); });
}

void ExplorePanel::take_prediction(const SharedTimeline& timeline, const QJsonObject& report) {
  const bool is_first_edit =
      last_us_ == 0 && !last_knob_.empty() && candidate_.costs && candidate_.costs->trace.knobs == origin_.knobs;
  if (is_first_edit) last_us_ = report["costs"]["predicted_us"].toDouble();
  const double now = timeline->analysis.span_us;
  const double before = std::exchange(last_us_, now);
  status_->setText(before > 0 ? formatted("{:.1f} µs predicted, {:+.1f} by this edit", now, now - before)
                              : formatted("{:.1f} µs predicted", now));
  Q_EMIT predicted(timeline);
}

void ExplorePanel::refuse(const QString& why) {
  const QString brief = why.left(why.indexOf("; it has: "));  // the form lists the knobs already
  status_->setText("No prediction for these choices.");
  if (knobs_->explain(last_knob_, brief)) return;
  explanation_->setText(brief);
  explanation_->show();
}

}  // namespace megaloom::gui
