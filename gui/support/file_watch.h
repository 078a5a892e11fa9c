#pragma once

#include <QTimer>

#include "gui/support/background.h"

namespace megaloom::gui {

/// Its size and time; zeros if it does not exist.
using FileStamp = std::pair<qint64, qint64>;
FileStamp stamp_of(const QString& path);

/// Polls a file, which need not exist yet. Notifications would miss what other hosts write to a network file system.
class FileWatch : public QObject {
  Q_OBJECT

 public:
  FileWatch();

  /// `since` is from before the file was read, so that no change is missed. An empty path ends the watch.
  void watch(const QString& path, FileStamp since = {});
  [[nodiscard]] const QString& path() const { return path_; }

 Q_SIGNALS:
  void changed();
  /// It changed, and has now stopped.
  void settled();

 private:
  void poll();

  QString path_;
  FileStamp stamp_;
  bool is_changing_ = false;
  QTimer timer_;
  Background reader_;
};

}  // namespace megaloom::gui
