#pragma once

#include <QDialog>

#include "gui/explore/candidate.h"
#include "gui/explore/job.h"

class QComboBox;
class QLineEdit;
class QPlainTextEdit;
class QSpinBox;

namespace megaloom::gui {

/// Asks what a job still needs, and shows its command as that changes.
class JobDialog : public QDialog {
 public:
  /// `database` is the one that is open, if any.
  JobDialog(QWidget* parent, Job::Kind kind, Candidate candidate, QString database);

  [[nodiscard]] Job job() const;

 private:
  void browse();

  Job::Kind kind_;
  Candidate candidate_;
  QString database_;
  QLineEdit* output_;
  QComboBox* device_;
  QSpinBox* budget_;
  QComboBox* knobs_;
  QPlainTextEdit* command_;
};

}  // namespace megaloom::gui
