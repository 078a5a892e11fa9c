#include <fmt/core.h>

#include "cli/report.h"
#include "core/support/log.h"
#include "profiler/measure/diagnosis.h"

namespace megaloom::cli {

void doctor(const Options& options) {
  Json checks = Json::array();
  for (const auto& [subject, ok, detail, remedy] : diagnose()) {
    checks.push_back({{"name", subject}, {"ok", ok}, {"detail", detail}, {"remedy", remedy}});
    if (options.json) continue;
    fmt::print("{:7} {:11} {}\n", ok ? "ok" : "MISSING", subject, one_line(detail));
    if (!ok) fmt::print("{:19} remedy: {}\n", "", remedy);
  }
  if (options.json) print_json({{"checks", checks}});
}

}  // namespace megaloom::cli
