#pragma once

#include <QElapsedTimer>
#include <QTimer>
#include <QWidget>

#include "gui/explore/job.h"
#include "gui/support/command.h"

class QLabel;
class QLineEdit;
class QPlainTextEdit;
class QProgressBar;
class QPushButton;

namespace megaloom::gui {

/// Runs one job at a time, with its command, its progress and its output.
class JobPanel : public QWidget {
  Q_OBJECT

 public:
  JobPanel();

  void start(const Job& job);
  void cancel();
  [[nodiscard]] bool is_running() const { return command_.is_running(); }

 Q_SIGNALS:
  void finished(const megaloom::gui::Job& job, const megaloom::gui::Outcome& outcome);

 private:
  void show_progress();
  void finish(const Outcome& outcome);

  Job job_;
  Command command_;
  QElapsedTimer searching_;  ///< since a tune's first trial, when its budget starts
  QTimer ticker_;
  QLineEdit* line_;
  QLabel* status_;
  QProgressBar* progress_;
  QPushButton* cancel_;
  QPlainTextEdit* log_;
};

}  // namespace megaloom::gui
