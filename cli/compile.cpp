#include "core/compile.h"

#include <fmt/core.h>

#include "cli/report.h"
#include "cli/selection.h"
#include "codegen/embedded.h"
#include "codegen/emit.h"
#include "codegen/nvrtc.h"
#include "core/ir/print.h"
#include "core/support/files.h"
#include "core/support/outputs.h"
#include "profiler/simulator/calibration.h"

namespace megaloom::cli {

void compile(const Options& options) {
  const Workload workload = select_workload(options);
  const Calibration card = open_calibration(options.target);
  std::map<std::filesystem::path, std::string> files;
  const StageDump dump = [&files](const std::string& stage, const std::string& text) {
    files[fmt::format("ir/{}-{}.txt", files.size(), stage)] = text;
  };
  const Plan plan =
      megaloom::compile(workload.graph, options.pinned, options.shapes().only_target(workload, card.chip()),
                        options.dump_ir ? dump : nullptr);
  files["plan.txt"] = print_plan(plan);
  files["kernel.cu"] = emit_source(plan);
  const Binary cubin = compile_cubin(plan);
  files["kernel.cubin"] = cubin.image;
  for (const EmbeddedFile& header : embedded_files()) files[std::string("include/") + header.path] = header.contents;
  std::vector<std::string> paths;
  for (const auto& [name, contents] : files) {
    make_folder((options.output / name).parent_path());
    paths.push_back(options.output / name);
  }
  std::vector<std::string> inputs = options.read;
  inputs.insert(inputs.end(), workload.files.begin(), workload.files.end());
  check_outputs(paths, inputs);
  for (const auto& [name, contents] : files) write_file(options.output / name, contents);

  const Resources resources = parse_resources(cubin.log);
  if (options.json) {
    return print_json({{"operators", plan.grids.size()},
                       {"tasks", plan.tasks.size()},
                       {"events", plan.events.size()},
                       {"verified", true},
                       {"registers", resources.registers},
                       {"spill_bytes", resources.spill_bytes},
                       {"stack_bytes", resources.stack_bytes},
                       {"shared_bytes", plan.shared.bytes()},
                       {"cached", cubin.from_cache},
                       {"knobs", plan.chosen_knobs()}});
  }
  fmt::print("{} operators, {} tasks and {} events, verified\n", plan.grids.size(), plan.tasks.size(),
             plan.events.size());
  fmt::print("{} registers, {} bytes spilled, {} bytes of stack, {} of shared memory{}\n", resources.registers,
             resources.spill_bytes, resources.stack_bytes, plan.shared.bytes(), cubin.from_cache ? " (cached)" : "");
  fmt::print("wrote plan.txt, kernel.cu and kernel.cubin to {}\n", options.output);
}

}  // namespace megaloom::cli
