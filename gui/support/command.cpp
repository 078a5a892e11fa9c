#include "gui/support/command.h"

#include <sys/resource.h>

#include <QCoreApplication>
#include <QProcess>
#include <QStandardPaths>
#include <QTimer>
#include <utility>

#include "core/support/text.h"
#include "gui/support/text.h"

namespace megaloom::gui {
namespace {

constexpr int kGraceMs = 3000;

QString megaloom_program() {
  const QString beside = QStandardPaths::findExecutable("megaloom", {QCoreApplication::applicationDirPath()});
  return beside.isEmpty() ? "megaloom" : beside;
}

}  // namespace

Command::~Command() {
  if (process_ == nullptr) return;
  process_->disconnect(this);
  process_->terminate();  // a tune then stops its workers
  if (!process_->waitForFinished(kGraceMs)) process_->kill();
  process_->waitForFinished(kGraceMs);
}

void Command::start(const QStringList& arguments, std::function<void(const Outcome&)> done) {
  abandon();
  done_ = std::move(done);
  outcome_ = {};
  process_ = new QProcess(this);
  process_->setReadChannel(QProcess::StandardError);
  process_->setStandardInputFile(QProcess::nullDevice());
  connect(process_, &QProcess::readyReadStandardError, this, &Command::read_notices);
  connect(process_, &QProcess::finished, this, &Command::finish);
  connect(process_, &QProcess::errorOccurred, this, [this](QProcess::ProcessError error) {
    if (error != QProcess::FailedToStart) return;
    outcome_.error = "The program megaloom cannot be started; install it beside this one, or on the PATH.";
    finish();
  });
  process_->start(megaloom_program(), arguments);
}

void Command::lower_priority() const {
  if (process_ != nullptr && process_->processId() > 0) setpriority(PRIO_PROCESS, process_->processId(), PRIO_MAX - 1);
}

void Command::cancel() {
  if (process_ == nullptr) return;
  outcome_.was_cancelled = true;
  process_->terminate();
  QTimer::singleShot(kGraceMs, process_, &QProcess::kill);
}

void Command::abandon() {
  if (process_ == nullptr) return;
  process_->disconnect(this);
  connect(process_, &QProcess::finished, process_, &QObject::deleteLater);
  std::exchange(process_, nullptr)->kill();
}

void Command::read_notices() {
  while (process_ != nullptr && process_->canReadLine()) {
    QString line = QString::fromUtf8(process_->readLine()).trimmed();
    if (const QString prefix = "megaloom: "; line.startsWith(prefix)) line.remove(0, prefix.size());
    if (const QString prefix = "error: "; line.startsWith(prefix)) outcome_.error = line.mid(prefix.size());
    outcome_.last_notice = line;
    Q_EMIT noticed(line);
  }
}

void Command::finish() {
  read_notices();
  QProcess* process = std::exchange(process_, nullptr);
  process->disconnect(this);
  process->deleteLater();
  Outcome outcome = outcome_;
  outcome.output = process->readAllStandardOutput();
  outcome.exit_code = process->exitCode();
  if (outcome.is_ok() && process->exitStatus() == QProcess::CrashExit) outcome.error = "megaloom was killed.";
  if (outcome.is_ok() && outcome.exit_code != 0)
    outcome.error = formatted("megaloom exited with {}.", outcome.exit_code);
  std::exchange(done_, {})(outcome);
}

QString command_line(const QStringList& arguments) {
  return "megaloom " + QString::fromStdString(
                           join(arguments, " ", [](const QString& word) { return shell_quoted(word.toStdString()); }));
}

}  // namespace megaloom::gui
