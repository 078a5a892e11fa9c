#pragma once

#include <QWidget>

#include "gui/explore/candidate.h"
#include "gui/explore/job.h"
#include "gui/explore/tracer.h"

class QComboBox;
class QFormLayout;
class QLabel;
class QPushButton;
class QSpinBox;

namespace megaloom::gui {

class KnobForm;

/// Edits a candidate, and predicts its timeline after each edit.
class ExplorePanel : public QWidget {
  Q_OBJECT

 public:
  ExplorePanel();

  /// Shows its knobs, and predicts nothing until one is edited.
  void adopt(const Candidate& candidate);
  void predict(const Candidate& candidate);
  [[nodiscard]] const Candidate& candidate() const { return candidate_; }
  [[nodiscard]] bool is_busy() const { return inspection_.is_running() || tracer_.is_busy(); }
  void focus_knob(const std::string& knob);

 Q_SIGNALS:
  void predicted(const megaloom::gui::SharedTimeline& timeline);
  void job_wanted(megaloom::gui::Job::Kind kind);

 private:
  QWidget* make_fields();
  void show_candidate();
  void take_fields();
  void take_knob(const std::string& knob, const std::string& value, bool is_default);
  void inspect();
  void take_inspection(const QByteArray& json);
  void start_prediction();
  void take_prediction(const SharedTimeline& timeline);
  void refuse(const QString& why);

  Candidate candidate_;
  std::string last_knob_;  ///< to be edited, unless a field was edited since
  double last_us_ = 0;     ///< of the previous prediction at this shape
  Command inspection_;
  Tracer tracer_;

  QComboBox* workload_;
  QSpinBox* layers_;
  QComboBox* quantize_;
  QComboBox* kv_cache_;
  QComboBox* step_;
  QSpinBox* batch_;
  QSpinBox* context_;
  QComboBox* routing_;
  QComboBox* card_;
  QFormLayout* fields_ = nullptr;
  QLabel* explanation_;
  KnobForm* knobs_;
  QLabel* status_;
  QPushButton* reset_;
  QWidget* jobs_ = nullptr;
};

}  // namespace megaloom::gui
