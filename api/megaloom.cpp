#include "megaloom/megaloom.h"

#include "core/compile.h"
#include "core/version.h"
#include "errors.h"
#include "export/bundle.h"
#include "profiler/simulator/simulator.h"

namespace megaloom::api {
namespace {

struct Opened {
  explicit Opened(const Candidate& candidate)
      : workload(open_workload(candidate.workload)), card(open_calibration(candidate.target)) {
    if (candidate.layers < 0 || candidate.layers > (workload.is_graph_file ? 0 : workload.config.layers()) ||
        candidate.context < 1) {
      throw InputError("layers must be from 0 to {}, and context above 0",
                       workload.is_graph_file ? 0 : workload.config.layers());
    }
    if (candidate.layers > 0) workload = workload.cut(candidate.layers);
    workload.check_context(candidate.context);
    target = {.workers = card.workers, .batch = candidate.batch, .context = candidate.context};
  }

  Workload workload;
  Calibration card;
  Target target;
};

}  // namespace

std::string version() { return megaloom::version(); }

double predicted_us(const Candidate& candidate) {
  return with_public_errors([&] {
    const auto [workload, card, target] = Opened(candidate);
    return predict(compile(workload.graph, candidate.knobs, target), card);
  });
}

void export_bundle(const Candidate& candidate, const std::string& folder, const std::string& prefix) {
  with_public_errors([&] {
    const auto [workload, card, target] = Opened(candidate);
    const std::string chosen = choose_prefix(workload, prefix);
    check_bundle_folder(folder, workload, {}, false);
    write_bundle(folder, bundle_files(workload, default_buckets(workload, candidate.knobs, target, {card}), chosen),
                 false);
  });
}

}  // namespace megaloom::api
