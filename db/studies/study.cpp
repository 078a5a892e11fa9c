#include "db/studies/study.h"

#include <fmt/core.h>

#include "codegen/embedded.h"
#include "core/ir/cards.h"
#include "core/ir/print.h"
#include "core/support/text.h"
#include "core/version.h"
#include "workloads/draft.h"
#include "workloads/routing_file.h"

namespace megaloom {

std::string current_generator() { return fmt::format("{} {}", version(), generator_fingerprint()); }

Study study_of(const Workload& workload, const Target& target, const Machine& machine, const Knobs& pinned) {
  return {graph_key(workload, pinned),
          target.batch,
          target.context,
          describe_chip(machine.device, machine.chip()),
          machine.toolchain + ", timed with " + machine.timer,
          current_generator(),
          machine.source,
          routing_to_text(target.routing, workload.graph.routers)};
}

std::string graph_key(const Workload& workload, const Knobs& pinned) {
  return fingerprint(print_graph(workload.graph) + (pinned.contains("devices") ? pinned.at("devices") : ""));
}

std::string draft_key(const Workload& workload) {
  const Workload* drafter = drafter_of(workload);
  return fingerprint(print_graph(workload.graph) + (drafter != nullptr ? print_graph(drafter->graph) : ""));
}

StudyShape shape_of(const Study& study) {
  return {study.graph, study.batch, study.context, study.routing, link_suffix(link_named_in(study.toolchain))};
}

}  // namespace megaloom
