#include "validate/runner.h"

#include "core/ir/cards.h"
#include "core/support/error.h"
#include "core/support/log.h"
#include "emulator/emulated_device.h"
#include "runtime/device/cuda_device.h"
#include "runtime/device/cuda_driver.h"
#include "validate/first_use.h"
#include "validate/program_checks.h"

namespace megaloom {
namespace {

Inputs usual_inputs(const Workload& workload) {
  Inputs seeded;
  int64_t sequences = 1;
  for (const TokenAxis& axis : workload.graph.token_axes)
    sequences =
        std::min<int64_t>(sequences * seeded.token_shape.emplace_back(axis.is_fixed ? axis.size : 1), INT32_MAX);
  const TokenAxis& last = workload.graph.token_axes.back();
  sequences /= seeded.token_shape.back();
  const int64_t length = seeded.token_shape.back() = last.is_fixed ? last.size : std::min<int64_t>(last.size, 4);
  if (sequences * length > workload.graph.most_tokens())
    throw InputError("{}: its constant axes make too many tokens", workload.name);
  seeded.rows = program_rows(workload, static_cast<int>(sequences * length), static_cast<int>(length), 0);
  return seeded;
}

}  // namespace

void require_driver(const char* alternative) {
  try {
    runtime::driver();
  } catch (const Error& error) {
    throw EnvironmentError("{}; {}", error.what(), alternative);
  }
}

std::optional<Runner> open_runner(const std::string& device, int64_t reference_bytes, const std::string& like) {
  const Arch arch = like.empty() ? Arch() : arch_like(like);
  if (device == "emulator")
    return Runner{emulator::make_device(emulator::kDefaultWorkers, 0, arch), build_for_emulator};
  if (device != "reference") {
    require_driver("--device emulator or reference runs without a GPU");
    auto gpu = std::make_unique<runtime::CudaDevice>();
    if (!like.empty()) gpu->stand_in_for(arch);
    return Runner{std::move(gpu), build_for_gpu};
  }
  require_memory(reference_bytes, emulator::make_device()->free_bytes(), "this machine");
  return std::nullopt;
}

std::vector<Inputs> program_steps(const Workload& workload, const std::vector<std::string>& files) {
  std::vector<Inputs> all(files.size());
  std::ranges::transform(files, all.begin(),
                         [&](const std::string& path) { return read_inputs(path, workload.graph); });
  if (!all.empty()) return all;
  if (workload.example) return {workload.example->inputs};
  notice("no --inputs and no example; using seeded random inputs");
  return {usual_inputs(workload)};
}

Target target_for(const std::vector<Inputs>& steps, const Chip& chip) {
  Target target = Target::on(chip);
  for (const Inputs& step : steps) target.batch = std::max(target.batch, static_cast<int>(step.rows.size()));
  return target;
}

std::vector<Outputs> run_steps(Decoder& program, const std::vector<Inputs>& steps) {
  std::vector<Outputs> all(steps.size());
  std::ranges::transform(steps, all.begin(), [&](const Inputs& step) { return outputs_of(program, step.rows); });
  return all;
}

std::vector<Outputs> run_steps(const Runner& runner, const Workload& workload, const Plan& plan,
                               const std::vector<Inputs>& steps, bool is_example) {
  runtime::Device& device = *runner.device;
  require_memory(plan.device_bytes(), device.free_bytes(), device.name());
  if (workload.graph.holds<Custom>() && !is_example)
    proven_kernel(device, runner.build, workload, plan.changed_knobs(), plan.target.batch);
  check_first_use(device, runner.build, workload, {plan});
  LoadedProgram loaded(device, runner.build(plan), workload.graph, *workload.weights);
  return run_steps(loaded.session, steps);
}

}  // namespace megaloom
