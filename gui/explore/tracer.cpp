#include "gui/explore/tracer.h"

#include <QTemporaryDir>

#include "profiler/trace/file.h"

namespace megaloom::gui {

void Tracer::trace(const QStringList& profile_command, const std::function<void(SharedTimeline)>& done,
                   const Background::Failed& failed) {
  cancel();
  const auto folder = std::make_shared<QTemporaryDir>();
  if (!folder->isValid()) return failed("No temporary folder can be made: " + folder->errorString());
  const QString path = folder->filePath("step.trace");
  command_.start(profile_command + QStringList{"-o", path}, [=, this](const Outcome& outcome) {
    if (!outcome.is_ok()) return failed(outcome.error);
    loader_.run([folder, path] { return std::make_shared<const trace::Timeline>(trace::load(path.toStdString())); },
                done, failed);
  });
}

void Tracer::cancel() {
  command_.abandon();
  loader_.cancel();
}

}  // namespace megaloom::gui
