#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <set>

#include "core/reference/reference.h"
#include "emulator/emulated_device.h"
#include "export/kind.h"
#include "validate/program_checks.h"

namespace megaloom {
namespace {

/// Runs `work` on what a self-test is held against: the reference, or for custom tiles the emulator.
void with_oracle(const Workload& workload, int batch, const std::function<void(Decoder&)>& work) {
  const WeightSource seeded;
  if (!workload.graph.holds<Custom>()) {
    Reference reference(workload.graph, seeded);
    return work(reference);
  }
  const auto device = emulator::make_device();
  LoadedProgram proven(*device, proven_kernel(*device, build_for_emulator, workload, {}, batch), workload.graph,
                       seeded);
  work(proven.session);
}

Expected expect_of_program(const Workload& workload, const Package& /*package*/) {
  const Graph& graph = workload.graph;
  const int length = graph.mixes_tokens() ? static_cast<int>(std::min<int64_t>(graph.token_axes.back().size, 3)) : 1;
  const int64_t narrowest = narrowest_output(graph);
  const auto tokens = static_cast<int>(round_up(std::max<int64_t>(64 / narrowest, 2), length));
  Expected expected = {.fields = fmt::format(".tokens = {}, .length = {}", tokens, length)};
  with_oracle(workload, length, [&](Decoder& oracle) {
    for (const int own : std::set{1, length}) {
      for (int first = 0; first < tokens; first += own) {
        std::vector<Row> rows = program_rows(workload, own, own, first);
        for (Row& row : rows) {
          std::vector<float> all;
          for (std::size_t index = 0; index < graph.inputs.size(); ++index) {
            for (const float value : input_of(row, graph.inputs, index))
              all.push_back(graph.inputs[index].type == DType::kBf16 ? round_to_bf16(value) : value);
          }
          row.inputs = all;
        }
        const Outputs outputs = outputs_of(oracle, rows);
        for (int row = 0; row < own; ++row) {
          std::ranges::copy(rows[row].inputs, std::back_inserter(expected.values));
          expected.add_rounded(outputs[row]);
        }
        std::ranges::copy(oracle.routes(), std::back_inserter(expected.routes));
      }
    }
  });
  return expected;
}

void describe_ports(const Workload& workload, const Package& /*package*/, nlohmann::ordered_json& manifest) {
  manifest["model"]["parameters"] = workload.graph.parameters();
  for (const Port& port : workload.graph.inputs) manifest["model"]["inputs"][port.name] = port.shape;
  for (const Port& port : workload.graph.outputs) manifest["model"]["outputs"][port.name] = port.shape;
}

}  // namespace

BundleKind program_bundle() {
  return {{{"export/self_test/program.cpp", "test/self_test.cpp"}, {"export/templates/program_use.md.in", "use"}},
          SIZE_MAX,
          [](const Graph& graph, int /*planned*/) { return graph.most_tokens(); },
          expect_of_program,
          describe_ports};
}

}  // namespace megaloom
