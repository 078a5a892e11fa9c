#include "profiler/measure/calibrate.h"

#include <fmt/core.h>

#include "cli/report.h"
#include "core/support/files.h"
#include "core/support/log.h"

namespace megaloom::cli {

void calibrate(const Options& options) {
  check_outputs({options.output}, {});
  const std::unique_ptr<Backend> backend = open_gpu();
  backend->measure_read_rate();
  const Machine machine = backend->machine();
  Calibration start = open_calibration("h200");
  start.name = machine.device;
  start.workers = machine.workers;
  start.memory_bytes = machine.free_bytes;
  start.bytes_per_ns = machine.bytes_per_us / 1e3;
  const std::vector<Probe> probes = run_probes(*backend);
  const Calibration card = fit_calibration(start, probes);

  if (!options.output.empty()) write_file(options.output, to_json(card));
  if (const auto kept = calibration_path(machine.device)) {
    make_folder(kept->parent_path());
    write_file(*kept, to_json(card));
    notice("tune on this GPU will use " + kept->string());
  }
  const double error = median_error(card, probes);
  if (options.json) {
    return print_json({{"source", to_text(machine.source)},
                       {"device", machine.device},
                       {"probes", probes.size()},
                       {"median_error", error},
                       {"calibration", Json::parse(to_json(card))}});
  }
  fmt::print("{}\nFitted to {} kernels measured on {}, with a median error of {:.1f}%.\n", to_json(card), probes.size(),
             machine.device, 100 * error);
}

}  // namespace megaloom::cli
