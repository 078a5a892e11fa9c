#include "megaloom/megaloom.h"

#include "core/compile.h"
#include "core/version.h"
#include "errors.h"
#include "export/export.h"
#include "profiler/simulator/simulator.h"

namespace megaloom::api {
namespace {

StepShapes shape_of(const Candidate& candidate, const Workload& workload) {
  if (candidate.layers < 0 || candidate.context < 1) throw InputError("layers must be 0 or more, and context above 0");
  return {{candidate.batch}, workload.graph.has_cache() ? std::vector{candidate.context} : std::vector<int>()};
}

}  // namespace

std::string version() { return megaloom::version(); }

double predicted_us(const Candidate& candidate) {
  return with_public_errors([&] {
    const Workload workload =
        open_first_layers(candidate.workload, candidate.layers, {candidate.quantize, candidate.kv_cache});
    const Calibration card = open_calibration(candidate.target);
    const Target target = shape_of(candidate, workload).only_target(workload, card.chip());
    return predict(compile(workload.graph, candidate.knobs, target), card);
  });
}

void export_bundle(const Candidate& candidate, const std::string& folder, const std::string& prefix) {
  with_public_errors([&] {
    const Workload workload =
        open_first_layers(candidate.workload, candidate.layers, {candidate.quantize, candidate.kv_cache});
    megaloom::export_bundle(workload, {.folder = folder,
                                       .prefix = prefix,
                                       .backend = {candidate.target.empty() ? "h100" : candidate.target},
                                       .pinned = candidate.knobs,
                                       .shape = shape_of(candidate, workload)});
  });
}

}  // namespace megaloom::api
