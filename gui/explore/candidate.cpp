#include "gui/explore/candidate.h"

#include <QStandardPaths>

#include "core/ir/cards.h"
#include "core/precision_text.h"
#include "core/support/files.h"
#include "core/support/text.h"

namespace megaloom::gui {
namespace {

std::string routing_argument(const std::string& stored) {
  if (!stored.starts_with('{')) return stored == "skewed" ? stored : "";
  const std::filesystem::path folder =
      QStandardPaths::writableLocation(QStandardPaths::GenericCacheLocation).toStdString() + "/megaloom";
  const std::filesystem::path path = folder / (fingerprint(stored) + ".routing.json");
  try {
    make_folder(folder);
    write_file(path, stored);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the command will name the file that it misses
  }
  return path;
}

}  // namespace

QStringList Candidate::command(const char* name, const QStringList& more) const {
  // The workload may come from someone else's file, and must not pass for a flag.
  QStringList words = {name, QString::fromStdString(workload.starts_with('-') ? "./" + workload : workload)};
  if (layers != 0) words << "--layers" << QString::number(layers);
  for (const std::string& word : flags_of(precision)) words << QString::fromStdString(word);
  if (is_prompt || batch != 1) words << (is_prompt ? "--prompt" : "--batch") << QString::number(batch);
  if (is_prompt ? context > batch : context != kUsualContext) words << "--context" << QString::number(context);
  if (!routing.empty()) words << "--routing" << QString::fromStdString(routing);
  for (const auto& [knob, value] : pinned)
    words << "--set" << QString::fromStdString(knob) + "=" + QString::fromStdString(value);
  if (is_stored) words << "--stored";
  return words + more;
}

bool has_measured_costs(const trace::Trace& trace) {
  return trace.provenance.source == Source::kMeasured || trace.provenance.method.ends_with("costs of a measured trace");
}

Candidate candidate_of(const SharedTimeline& timeline) {
  const trace::Trace& trace = timeline->trace;
  const trace::Provenance& origin = trace.provenance;
  return {origin.argument,
          origin.layers,
          origin.precision,
          origin.batch,
          origin.is_prompt(),
          origin.context,
          origin.routing == "skewed" ? origin.routing : "",
          trace.knobs,
          nearest_card(origin.device, origin.capability).flag,
          true,
          has_measured_costs(trace) ? timeline : nullptr};
}

Candidate candidate_of(const StoredStudy& study, const Trial& trial) {
  return {study.origin.argument,
          study.origin.layers,
          study.origin.precision,
          study.key.batch,
          false,
          study.key.context,
          routing_argument(study.key.routing),
          trial.knobs,
          nearest_card(study.key.device, arch_named_in(study.key.device).capability).flag,
          true};
}

}  // namespace megaloom::gui
