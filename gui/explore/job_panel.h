#pragma once

#include <QElapsedTimer>
#include <QLabel>
#include <QLineEdit>
#include <QPlainTextEdit>
#include <QProgressBar>
#include <QPushButton>
#include <QTimer>
#include <QWidget>

#include "gui/explore/candidate.h"
#include "gui/support/command.h"
#include "gui/support/layouts.h"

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
  QElapsedTimer running_;
  QTimer ticker_;
  QLineEdit* line_ = named<QLineEdit>("job command");
  QLabel* status_ = named<QLabel>("job status");
  QProgressBar* progress_ = new QProgressBar;
  QPushButton* cancel_ = named<QPushButton>("cancel job", "Cancel");
  QPlainTextEdit* log_ = code_view("job log");
};

/// Asks what a job still needs, and calls `start` unless the user gives up. `database` is the one that is open, if any.
void ask_for_job(QWidget* parent, Job::Kind kind, const Candidate& candidate, const QString& database,
                 const std::function<void(const Job&)>& start);

}  // namespace megaloom::gui
