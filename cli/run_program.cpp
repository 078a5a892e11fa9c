#include "cli/report.h"
#include "cli/selection.h"
#include "core/compile.h"
#include "core/reference/reference.h"
#include "core/support/error.h"
#include "core/support/files.h"
#include "core/support/log.h"
#include "core/support/text.h"
#include "validate/program_checks.h"

namespace megaloom::cli {
namespace {

/// The files', or else the example's, or else a few seeded tokens.
std::vector<Inputs> select_inputs(const Options& options, const Workload& workload) {
  std::vector<Inputs> all(options.inputs.size());
  std::ranges::transform(options.inputs, all.begin(),
                         [&](const std::string& path) { return read_inputs(path, workload.graph); });
  if (!all.empty()) return all;
  if (workload.example) return {workload.example->inputs};
  notice("no --inputs and no example; using seeded random inputs");
  Inputs seeded;
  int64_t sequences = 1;
  for (const TokenAxis& axis : workload.graph.token_axes)
    sequences =
        std::min<int64_t>(sequences * seeded.token_shape.emplace_back(axis.name.empty() ? axis.size : 1), INT32_MAX);
  const int64_t length = seeded.token_shape.back() = std::min<int64_t>(workload.graph.token_axes.back().size, 4);
  if (sequences * length > workload.graph.most_tokens())
    throw InputError("{}: its constant axes make too many tokens", workload.name);
  seeded.rows = program_rows(workload, static_cast<int>(sequences * length), static_cast<int>(length), 0);
  return {seeded};
}

std::vector<Outputs> run_all(Decoder& program, const std::vector<Inputs>& steps) {
  std::vector<Outputs> all(steps.size());
  std::ranges::transform(steps, all.begin(), [&](const Inputs& step) { return outputs_of(program, step.rows); });
  return all;
}

/// One kernel takes every step.
std::vector<Outputs> run_compiled(runtime::Device& device, KernelBuilder build, const Options& options,
                                  const Workload& workload, const std::vector<Inputs>& steps) {
  Target target = {.workers = device.workers()};
  for (const Inputs& step : steps) target.batch = std::max(target.batch, static_cast<int>(step.rows.size()));
  const Plan plan = megaloom::compile(workload.graph, options.pinned, target);
  require_memory(plan.device_bytes(), device.free_bytes(), device.name());
  if (workload.graph.holds<Custom>() && !options.inputs.empty())
    proven_kernel(device, build, workload, options.pinned, target.batch);
  LoadedProgram loaded(device, build(plan), workload.graph, *workload.weights);
  return run_all(loaded.session, steps);
}

}  // namespace

void run_program(const Options& options, const Workload& workload) {
  if (!options.outputs.empty() && options.outputs.size() != std::max<std::size_t>(options.inputs.size(), 1))
    throw InputError("give one --outputs for each --inputs, or none");
  std::vector<std::string> sources = workload.files;
  sources.insert(sources.end(), options.inputs.begin(), options.inputs.end());
  check_outputs(options.outputs, sources);
  const std::vector<Inputs> steps = select_inputs(options, workload);
  announce_weights(workload);

  std::vector<Outputs> results;
  if (const std::optional<Runner> runner = select_runner(options, 4 * workload.graph.parameters())) {
    results = run_compiled(*runner->device, runner->build, options, workload, steps);
  } else {
    Reference reference(workload.graph, *workload.weights);
    results = run_all(reference, steps);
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
      shapes[port.name] = whole_shape(steps[step], port);
      const auto start = std::span(results[step].front()).subspan(first, std::min<int64_t>(port.view.width, 6));
      first += port.view.width;
      if (!options.json)
        fmt::print("{} [{}]: {} ...\n", port.name, join(whole_shape(steps[step], port), ", "),
                   join(start, " ", [](float value) { return fmt::format("{:.4g}", value); }));
    }
  }
  if (options.json) return print_json(report);
  if (report.contains("example_error"))
    fmt::print("matches the example, with an error of {:.2g}\n", report["example_error"].get<double>());
}

}  // namespace megaloom::cli
