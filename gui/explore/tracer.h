#pragma once

#include <QJsonObject>

#include "gui/explore/candidate.h"
#include "gui/support/background.h"
#include "gui/support/command.h"

namespace megaloom::gui {

/// Asks `megaloom profile`. A new request replaces the one before.
class Tracer {
 public:
  /// `report` is the command's JSON.
  using Traced = std::function<void(const SharedTimeline& timeline, const QJsonObject& report)>;
  using Reported = std::function<void(const QJsonObject& report)>;

  void predict(const Candidate& candidate, const Traced& done, const Background::Failed& failed);
  void measure(const Candidate& candidate, const Traced& done, const Background::Failed& failed);
  /// The report on a timeline's first step, with its advice. Without advice, it fails with the reason.
  void advise(const SharedTimeline& timeline, const Reported& done, const Background::Failed& failed);
  void cancel();
  [[nodiscard]] bool is_busy() const { return command_.is_running() || files_.is_busy(); }

 private:
  class Scratch;
  using SharedScratch = std::shared_ptr<const Scratch>;

  /// Makes a folder, with the first step of `given` in it if there is one.
  void prepare(const SharedTimeline& given, const std::function<void(SharedScratch)>& then,
               const Background::Failed& failed);
  void trace(const SharedScratch& scratch, const QStringList& command, const Traced& done,
             const Background::Failed& failed);

  Command command_;
  Background files_;
};

}  // namespace megaloom::gui
