#include "profiler/measure/calibrate.h"

#include <fmt/core.h>

#include "cli/report.h"
#include "core/support/outputs.h"

namespace megaloom::cli {

void calibrate(const Options& options) {
  const std::unique_ptr<Backend> gpu = open_gpu();
  const auto [card, probes] = megaloom::calibrate(*gpu);
  if (!options.output.empty()) write_output(options.output, to_json(card));
  const double error = median_error(card, probes);
  if (options.json) {
    return print_json({{"source", to_text(Source::kMeasured)},
                       {"device", card.name},
                       {"probes", probes.size()},
                       {"median_error", error},
                       {"calibration", Json::parse(to_json(card))}});
  }
  fmt::print("{}\nFitted to {} kernels measured on {}, with a median error of {:.1f}%.\n", to_json(card), probes.size(),
             card.name, 100 * error);
}

}  // namespace megaloom::cli
