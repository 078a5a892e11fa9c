#include "gui/explore/job_panel.h"

#include <QClipboard>
#include <QGuiApplication>

#include "gui/support/text.h"

namespace megaloom::gui {

JobPanel::JobPanel() {
  auto* copy = new QPushButton("Copy");
  lay_out(this, QBoxLayout::TopToBottom, {row_of({{line_, 1}, copy, status_, progress_, cancel_}), {log_, 1}}, {3, 3});
  line_->setReadOnly(true);
  line_->setPlaceholderText("Measure, Tune and Export show their command here");
  progress_->setFixedWidth(90);
  progress_->setTextVisible(false);
  progress_->hide();
  cancel_->setEnabled(false);
  log_->setMaximumBlockCount(5000);
  ticker_.setInterval(200);

  connect(copy, &QPushButton::clicked, this, [this] { QGuiApplication::clipboard()->setText(line_->text()); });
  connect(cancel_, &QPushButton::clicked, this, &JobPanel::cancel);
  connect(&ticker_, &QTimer::timeout, this, &JobPanel::show_progress);
  connect(&command_, &Command::noticed, this, [this](const QString& line) { log_->appendPlainText(line); });
}

void JobPanel::start(const Job& job) {
  job_ = job;
  line_->setText(command_line(job.arguments));
  line_->setCursorPosition(0);
  log_->clear();
  running_.start();
  cancel_->setEnabled(true);
  progress_->show();
  show_progress();
  ticker_.start();
  command_.start(job.arguments, [this](const Outcome& outcome) { finish(outcome); });
}

void JobPanel::cancel() {
  if (!is_running()) return;
  ticker_.stop();
  status_->setText("Stopping");
  command_.cancel();
}

void JobPanel::show_progress() {
  const qint64 spent = running_.elapsed() / 1000;
  const bool is_within_budget = spent < job_.budget_seconds;
  progress_->setRange(0, is_within_budget ? job_.budget_seconds : 0);
  progress_->setValue(static_cast<int>(spent));
  status_->setText(is_within_budget ? formatted("{} s left", job_.budget_seconds - spent) : "Running");
}

void JobPanel::finish(const Outcome& outcome) {
  ticker_.stop();
  progress_->hide();
  cancel_->setEnabled(false);
  if (!outcome.output.isEmpty()) log_->appendPlainText(QString::fromUtf8(outcome.output).trimmed());
  status_->setText(outcome.is_ok() ? "Done" : (outcome.was_cancelled ? "Cancelled" : "Failed"));
  Q_EMIT finished(job_, outcome);
}

}  // namespace megaloom::gui
