#include "validate/program_checks.h"

#include <cmath>

#include "core/compile.h"
#include "core/support/error.h"
#include "validate/checker.h"

namespace megaloom {

std::vector<Row> program_rows(const Workload& workload, int tokens, int length, int first) {
  std::vector<Row> rows;
  for (int token = 0; token < tokens; ++token) {
    Row& row = rows.emplace_back(Row{token / length, token % length});
    const auto& example = workload.example;
    row.inputs = example ? example->inputs.rows[(first + token) % example->inputs.rows.size()].inputs
                         : seeded_inputs(workload.graph.inputs, first + token);
  }
  return rows;
}

int sequence_length_for(const Graph& graph, int tokens) {
  auto length = static_cast<int>(std::min<int64_t>(graph.token_axes.back().size, tokens));
  while (tokens % length != 0) --length;
  return length;
}

int64_t narrowest_output(const Graph& graph) {
  return std::ranges::min(graph.outputs, {}, [](const Port& port) { return port.view.width; }).view.width;
}

Outputs outputs_of(Decoder& program, std::span<const Row> rows) {
  program.step(rows);
  Outputs outputs(rows.size());
  for (int row = 0; row < std::ssize(rows); ++row) outputs[row] = program.logits(row);
  return outputs;
}

double compare_outputs(const Workload& workload, const Outputs& actual, const Outputs& expected, const char* oracle) {
  constexpr int64_t kLeastValues = 64;  // fewer could all lie near zero, where any rounding is a large error
  double worst = 0;
  int64_t first_column = 0;
  for (const Port& port : workload.graph.outputs) {
    const bool repeats = port.axes && std::ranges::count(*port.axes, std::ssize(workload.graph.token_axes) - 1) == 0;
    const int64_t pieces =
        repeats ? 1 : std::max<int64_t>(std::ssize(actual) / ceil_div(kLeastValues, port.view.width), 1);
    bool any_number = false;
    for (int64_t piece = 0; piece < pieces; ++piece) {
      std::array<std::vector<float>, 2> both;
      for (int64_t row = piece * std::ssize(actual) / pieces; row < (piece + 1) * std::ssize(actual) / pieces; ++row) {
        for (int64_t column = first_column; column < first_column + port.view.width; ++column) {
          // A mask may be infinite, and a seeded input may lie outside a function's domain.
          if (std::isnan(expected[row][column]) ||
              (std::isinf(expected[row][column]) && actual[row][column] == expected[row][column]))
            continue;
          both[0].push_back(actual[row][column]);
          both[1].push_back(expected[row][column]);
        }
      }
      any_number |= !both[1].empty();
      worst = std::max(worst, relative_error(both[0], both[1]));
    }
    if (!any_number)
      throw InputError(
          "{}: no value of {} is a number, so it cannot be checked; give the graph an \"example\" with inputs that "
          "suit it",
          workload.name, port.name);
    if (worst > logits_tolerance(workload))
      throw WrongResult("{} differs from that of {} by {:.2g}, and {:.2g} is allowed", port.name, oracle, worst,
                        logits_tolerance(workload));
    first_column += port.view.width;
  }
  return worst;
}

int example_tokens(const Workload& workload) {
  return workload.graph.mixes_tokens() ? sequence_length(workload.example->inputs.rows) : 1;
}

double hold_against_example(Decoder& program, int batch, const Workload& workload) {
  const Outputs& given = workload.example->outputs;
  const int length = example_tokens(workload);
  Outputs actual;
  Outputs expected;
  while (actual.size() < given.size()) {
    const std::vector<Row> rows =
        program_rows(workload, batch / length * length, length, static_cast<int>(actual.size()));
    std::ranges::move(outputs_of(program, rows), std::back_inserter(actual));
    while (expected.size() < actual.size()) expected.push_back(given[expected.size() % given.size()]);
  }
  return compare_outputs(workload, actual, expected, "the example");
}

Kernel proven_kernel(runtime::Device& device, KernelBuilder build, const Workload& workload, const Knobs& knobs,
                     int batch) {
  const Target target = Target::on(device.chip(), std::max(batch, example_tokens(workload)));
  Kernel kernel = build(compile_leniently(workload.graph, knobs, target));
  LoadedProgram loaded(device, kernel, workload.graph, *workload.weights);
  hold_against_example(loaded.session, kernel.manifest.batch, workload);
  return kernel;
}

}  // namespace megaloom
