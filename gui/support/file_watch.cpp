#include "gui/support/file_watch.h"

#include <QDateTime>
#include <QFileInfo>
#include <utility>

namespace megaloom::gui {

FileStamp stamp_of(const QString& path) {
  const QFileInfo file(path);
  return file.exists() ? std::pair(file.size(), file.lastModified().toMSecsSinceEpoch()) : FileStamp();
}

FileWatch::FileWatch() {
  timer_.setInterval(400);
  connect(&timer_, &QTimer::timeout, this, &FileWatch::poll);
}

void FileWatch::watch(const QString& path, FileStamp since) {
  reader_.cancel();
  path_ = path;
  is_changing_ = false;
  if (path.isEmpty()) return timer_.stop();
  stamp_ = since;
  timer_.start();
}

void FileWatch::poll() {
  if (reader_.is_busy()) return;
  reader_.run([path = path_] { return stamp_of(path); },
              [this](const FileStamp& now) {
                const bool was_changing = std::exchange(is_changing_, now != stamp_);
                stamp_ = now;
                if (now == FileStamp()) return;  // what was read from it stays on show
                if (is_changing_) {
                  Q_EMIT changed();
                } else if (was_changing) {
                  Q_EMIT settled();
                }
              });
}

}  // namespace megaloom::gui
