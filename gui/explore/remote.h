#pragma once

#include <QSettings>
#include <QStringList>

namespace megaloom::gui {

/// The command that started Megaloom on another machine for the last job. Empty if that ran here.
inline QString last_remote() { return QSettings().value("remote").toString(); }
inline void remember_remote(const QString& command) { QSettings().setValue("remote", command); }

inline QStringList remote_flags(const QString& command) {
  return command.isEmpty() ? QStringList() : QStringList{"--remote", command};
}

}  // namespace megaloom::gui
