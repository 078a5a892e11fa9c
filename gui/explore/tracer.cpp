#include "gui/explore/tracer.h"

#include <QJsonDocument>

#include "core/support/files.h"
#include "gui/explore/remote.h"
#include "profiler/trace/file.h"

namespace megaloom::gui {

class Tracer::Scratch {
 public:
  explicit Scratch(const SharedTimeline& timeline) {
    if (!timeline) return;
    const trace::Trace& whole = timeline->trace;
    const std::span<const trace::Span> spans = timeline->step_spans.front();
    trace::save({whole.provenance,
                 whole.knobs,
                 whole.workers,
                 whole.operators,
                 whole.event_tensors,
                 whole.events,
                 whole.tasks,
                 whole.links,
                 {whole.steps.front()},
                 {spans.begin(), spans.end()}},
                given().toStdString());
  }

  [[nodiscard]] QString given() const { return QString::fromStdString(folder_ / "given.trace"); }
  [[nodiscard]] QString made() const { return QString::fromStdString(folder_ / "made.trace"); }

 private:
  TemporaryFolder folder_;
};

void Tracer::predict(const Candidate& candidate, const Traced& done, const Background::Failed& failed) {
  const auto start = [=, this](const SharedScratch& scratch) {
    const QStringList card = candidate.costs ? QStringList{"--costs", scratch->given()} : candidate.predicted();
    trace(scratch, candidate.command("profile", card), done, failed);
  };
  prepare(candidate.costs, start, failed);
}

void Tracer::measure(const Candidate& candidate, const Traced& done, const Background::Failed& failed) {
  const QStringList command =
      candidate.command("profile", QStringList{"--device", "cuda"} + remote_flags(last_remote()));
  prepare(nullptr, [=, this](const SharedScratch& scratch) { trace(scratch, command, done, failed); }, failed);
}

void Tracer::advise(const SharedTimeline& timeline, const Reported& done, const Background::Failed& failed) {
  const auto start = [=, this](const SharedScratch& scratch) {
    command_.start({"profile", scratch->given(), "--json"}, [scratch, done, failed](const Outcome& outcome) {
      const QJsonObject report = QJsonDocument::fromJson(outcome.output).object();
      if (!report["advice"].isArray()) return failed(outcome.is_ok() ? outcome.last_notice : outcome.error);
      done(report);
    });
    command_.lower_priority();  // the next prediction comes first
  };
  prepare(timeline, start, failed);
}

void Tracer::cancel() {
  command_.abandon();
  files_.cancel();
}

void Tracer::prepare(const SharedTimeline& given, const std::function<void(SharedScratch)>& then,
                     const Background::Failed& failed) {
  cancel();
  files_.run([given] { return std::make_shared<const Scratch>(given); }, then, failed);
}

void Tracer::trace(const SharedScratch& scratch, const QStringList& command, const Traced& done,
                   const Background::Failed& failed) {
  command_.start(
      command + QStringList{"--no-advice", "--json", "-o", scratch->made()}, [=, this](const Outcome& outcome) {
        if (!outcome.is_ok()) return failed(outcome.error);
        files_.run(
            [scratch] { return std::make_shared<const trace::Timeline>(trace::load(scratch->made().toStdString())); },
            [done, json = outcome.output](const SharedTimeline& timeline) {
              done(timeline, QJsonDocument::fromJson(json).object());
            },
            failed);
      });
}

}  // namespace megaloom::gui
