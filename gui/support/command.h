#pragma once

#include <QObject>
#include <QStringList>
#include <functional>

class QProcess;

namespace megaloom::gui {

struct Outcome {
  int exit_code = 0;
  bool was_cancelled = false;
  QByteArray output;
  QString last_notice;
  QString error;  ///< one line, unless it succeeded

  [[nodiscard]] bool is_ok() const { return error.isEmpty(); }
};

/// Runs the command line as a child, so that no compiler or GPU can block or crash the window. No shell is involved.
class Command : public QObject {
  Q_OBJECT

 public:
  ~Command() override;

  /// Abandons the one before.
  void start(const QStringList& arguments, std::function<void(const Outcome&)> done);
  /// Lets other programs have the cores first.
  void lower_priority() const;
  /// Asks it to stop, and soon insists. It still reports.
  void cancel();
  /// Kills it. It does not report.
  void abandon();
  [[nodiscard]] bool is_running() const { return process_ != nullptr; }

 Q_SIGNALS:
  void noticed(const QString& line);

 private:
  void read_notices();
  void finish();

  QProcess* process_ = nullptr;
  std::function<void(const Outcome&)> done_;
  Outcome outcome_;
};

/// What to paste into a shell.
QString command_line(const QStringList& arguments);

/// A long command that the user asked for.
struct Job {
  enum class Kind : std::uint8_t { kMeasure, kTune, kExport };

  Kind kind = Kind::kMeasure;
  QStringList arguments;
  QString output;  ///< the trace, database or folder
  int budget_seconds = 0;
};

}  // namespace megaloom::gui
