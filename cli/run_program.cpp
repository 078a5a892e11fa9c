#include "cli/report.h"
#include "cli/selection.h"
#include "core/reference/reference.h"
#include "core/support/error.h"
#include "core/support/text.h"
#include "validate/program_checks.h"

namespace megaloom::cli {

void run_program(const Options& options, const Workload& workload) {
  if (!options.generating_flag.empty()) require_decoder(workload, options.generating_flag.c_str());
  if (!options.outputs.empty() && options.outputs.size() != std::max<std::size_t>(options.inputs.size(), 1))
    throw InputError("give one --outputs for each --inputs, or none");
  const std::vector<Inputs> steps = program_steps(workload, options.inputs);
  announce_weights(workload);

  std::vector<Outputs> results;
  if (const std::optional<Runner> runner = open_runner(options.device, 4 * workload.graph.parameters(), options.like)) {
    const Target target = target_for(steps, runner->device->chip());
    const Plan plan = select_program_plan(options, workload, *runner->device, target);
    results = run_steps(*runner, workload, plan, steps, options.inputs.empty());
  } else {
    Reference reference(workload.graph, *workload.weights);
    results = run_steps(reference, steps);
  }

  // Written before they are judged: wrong outputs are what one needs to look at.
  for (std::size_t step = 0; step < options.outputs.size(); ++step)
    write_outputs(options.outputs[step], workload.graph, steps[step], results[step]);
  Json report = {{"steps", Json::array()}};
  if (options.inputs.empty() && workload.example && !workload.example->outputs.empty())
    report["example_error"] = compare_outputs(workload, results.front(), workload.example->outputs, "the example");
  for (std::size_t step = 0; step < steps.size(); ++step) {
    Json& shapes = report["steps"].emplace_back()["outputs"];
    int64_t first = 0;
    for (const Port& port : workload.graph.outputs) {
      shapes[port.name] = whole_shape(workload.graph, steps[step], port);
      const auto start = std::span(results[step].front()).subspan(first, std::min<int64_t>(port.view.width, 6));
      first += port.view.width;
      if (!options.json)
        fmt::print("{} [{}]: {} ...\n", port.name, join(whole_shape(workload.graph, steps[step], port), ", "),
                   join(start, " ", [](float value) { return fmt::format("{:.4g}", value); }));
    }
  }
  if (options.json) return print_json(report);
  if (report.contains("example_error"))
    fmt::print("matches the example, with an error of {:.2g}\n", report["example_error"].get<double>());
}

}  // namespace megaloom::cli
