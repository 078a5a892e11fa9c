#pragma once

#include <QCheckBox>
#include <QComboBox>
#include <QFormLayout>
#include <QLabel>
#include <QPushButton>
#include <QSpinBox>
#include <QWidget>

#include "gui/explore/candidate.h"
#include "gui/explore/knob_form.h"
#include "gui/explore/tracer.h"
#include "gui/support/command.h"
#include "gui/support/layouts.h"

namespace megaloom::gui {

/// Edits a candidate, and predicts its timeline after each edit.
class ExplorePanel : public QWidget {
  Q_OBJECT

 public:
  ExplorePanel();

  /// Shows its knobs, and predicts nothing until one is edited.
  void adopt(const Candidate& candidate, const QString& name = {});
  void predict(const Candidate& candidate);
  /// Makes these edits at once. `changes` are the knobs that are then not at their default.
  void apply(const Knobs& edits, const Knobs& changes);
  /// What sets a prediction apart: the edits to the candidate adopted, or else its changed knobs.
  [[nodiscard]] QString title_of(const trace::Trace& predicted) const;
  [[nodiscard]] const Candidate& candidate() const { return candidate_; }
  [[nodiscard]] bool is_busy() const { return inspection_.is_running() || tracer_.is_busy(); }
  void focus_knob(const std::string& knob);

 Q_SIGNALS:
  void predicted(const megaloom::gui::SharedTimeline& timeline);
  void job_wanted(megaloom::gui::Job::Kind kind);

 private:
  static QSpinBox* spin_box(const char* name, int least, int most);
  static QComboBox* text_box(const char* name, const QStringList& choices);
  QWidget* make_fields();
  void show_candidate();
  void take_fields();
  void take_knob(const std::string& knob, const std::string& value, bool is_default);
  void note_edit(const std::string& knob, const std::string& value);
  void inspect();
  void take_inspection(const QByteArray& json);
  void start_prediction();
  void take_prediction(const SharedTimeline& timeline, const QJsonObject& report);
  void refuse(const QString& why);

  Candidate candidate_;
  /// The last one that was adopted.
  struct Origin {
    QString name;  ///< none once the candidate is more than some edits away from it
    Knobs knobs;
    SharedTimeline costs;
    Knobs edits;
  } origin_;
  std::string last_knob_;  ///< to be edited, unless a field was edited since
  double last_us_ = 0;     ///< of the previous prediction at this shape
  Command inspection_;
  Tracer tracer_;

  QComboBox* workload_ = text_box("workload", {});
  QSpinBox* layers_ = spin_box("layers", 0, 4096);
  QComboBox* quantize_ = named<QComboBox>("quantize");
  QComboBox* kv_cache_ = named<QComboBox>("kv cache");
  QComboBox* step_ = named<QComboBox>("step");
  QSpinBox* batch_ = spin_box("batch", 1, 1 << 16);
  QSpinBox* context_ = spin_box("context", 1, 1 << 30);
  QComboBox* routing_ = text_box("routing", {"uniform", "skewed"});
  QComboBox* card_ = text_box("card", {});
  QCheckBox* costs_ = named<QCheckBox>("measured costs", "Start from the measured costs");
  QFormLayout* fields_ = nullptr;
  QLabel* explanation_ = explanation_label();
  KnobForm* knobs_ = new KnobForm;
  QLabel* status_ = plain_label("prediction");
  QPushButton* reset_ = named<QPushButton>("defaults", "Defaults");
  QWidget* jobs_ = nullptr;
};

}  // namespace megaloom::gui
