#include <QFile>
#include <QFileInfo>

#include "core/support/error.h"
#include "gui/main_window.h"
#include "profiler/trace/file.h"

namespace megaloom::gui {

Document read_document(const QString& path) {
  const std::string name = path.toStdString();
  const QFileInfo info(path);
  if (info.isDir()) return Candidate{name};
  if (!info.exists()) throw InputError("{}: no such file", name);
  if (!info.isFile()) throw InputError("{}: not an ordinary file", name);
  QFile file(path);
  if (!file.open(QIODevice::ReadOnly))
    throw InputError("{}: cannot be read: {}", name, file.errorString().toStdString());
  if (path == kSamplePath)
    return std::make_shared<const trace::Timeline>(trace::decode(file.readAll().toStdString(), name));

  const QByteArray start = file.read(256);
  if (start.isEmpty()) throw InputError("{}: is empty; it will open once something is written to it", name);
  if (start.startsWith("SQLite format 3")) return read_store(name, 0);
  if (trace::is_trace_file(name)) return std::make_shared<const trace::Timeline>(trace::load(name));
  if (start.contains("traceEvents") || start.contains("displayTimeUnit")) {
    throw InputError("{}: an export for Perfetto lacks the schedule; open the trace from profile -o", name);
  }
  if (info.suffix().toLower() == "json") return Candidate{name};
  throw InputError("{}: not a Megaloom trace, a database of trials, a graph file or a model's config.json", name);
}

}  // namespace megaloom::gui
