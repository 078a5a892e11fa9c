#include "cli/selection.h"

#include "codegen/emit.h"
#include "codegen/nvrtc.h"
#include "core/compile.h"
#include "core/support/error.h"
#include "core/support/log.h"
#include "core/support/text.h"
#include "emulator/emulated_device.h"
#include "manifest/error.h"
#include "profiler/simulator/calibration.h"
#include "runtime/device/cuda_device.h"
#include "runtime/device/cuda_driver.h"
#include "validate/session.h"
#include "workloads/models/presets.h"
#include "workloads/routing_file.h"

namespace megaloom::cli {
namespace {

/// That the flags or the preset ask for; 0 if they leave it to the knob.
int count_ranks(const Options& options) {
  const int ranks = options.devices.empty() ? options.ranks : static_cast<int>(options.devices.size());
  if (options.ranks > 0 && options.ranks != ranks)
    throw InputError("--tp {} needs as many --devices, not {}", options.ranks, ranks);
  if (ranks > Ranks::kMost) throw InputError("there can be at most {} ranks, not {}", Ranks::kMost, ranks);
  if (ranks == 1 && !options.devices.empty() && options.devices[0] != 0)
    throw InputError("choose a single GPU with CUDA_VISIBLE_DEVICES, not --devices");
  if (options.pinned.contains("devices")) {
    if (ranks > 0) throw InputError("--tp and --devices set the knob devices; drop --set devices");
    return 0;
  }
  const auto preset = std::ranges::find(presets(), lower_case(options.workload), &Preset::name);
  const bool needs_ranks =
      preset != presets().end() && (preset->part == Preset::Part::kUp || preset->part == Preset::Part::kDown);
  return ranks == 0 && needs_ranks ? 2 : ranks;
}

}  // namespace

void place_ranks(Options& options, KernelUse use) {
  const int ranks = use == KernelUse::kNone ? 0 : count_ranks(options);
  if (ranks < 2) return;
  const bool reports_times = use == KernelUse::kTimes || use == KernelUse::kTraces;
  const bool predicts = reports_times && !choose_backend(options).target.empty();
  const bool uses_gpu =
      reports_times ? !predicts : use == KernelUse::kRuns && (options.device.empty() || options.device == "cuda");
  if (options.devices.empty()) {
    const bool shares = uses_gpu && (use == KernelUse::kTraces || runtime::CudaDevice::count() < ranks);
    if (shares) notice(fmt::format("the {} ranks share one GPU", ranks));
    for (int rank = 0; rank < ranks; ++rank) options.devices.push_back(shares ? 0 : rank);
  }
  if (uses_gpu && use == KernelUse::kTraces && options.recording.empty() && std::ranges::max(options.devices) > 0) {
    throw InputError(
        "ranks can be traced and tuned only on the first GPU, as with --devices 0,0; bench times several GPUs, and "
        "--target predicts them");
  }
  if (options.device != "reference") options.pinned["devices"] = join(options.devices, ",");
  if (predicts && options.devices.front() != options.devices.back()) {
    notice(fmt::format("links are taken to carry {} GB/s out of each GPU, after {} us; --link changes that",
                       options.link.bytes_per_ns, options.link.latency / 1e3));
  }
}

void update_stored_pins(Options& options) {
  const Workload workload = select_workload(options);
  const int workers = open_calibration(options.target.empty() ? "h100" : options.target).workers;
  const Target target = only_one(select_targets(options, workload, workers));
  options.pinned = compile_leniently(workload.graph, options.pinned, target).changed_knobs();
}

void require_driver(const char* alternative) {
  try {
    runtime::driver();
  } catch (const Error& error) {
    throw EnvironmentError("{}; {}", error.what(), alternative);
  }
}

std::optional<Runner> select_runner(const Options& options, int64_t reference_bytes) {
  if (options.device == "emulator") return Runner{emulator::make_device(), build_for_emulator};
  if (options.device != "reference") {
    require_driver("--device emulator or reference runs without a GPU");
    return Runner{std::make_unique<runtime::CudaDevice>(), build_for_gpu};
  }
  require_memory(reference_bytes, emulator::make_device()->free_bytes(), "this machine");
  return std::nullopt;
}

Workload select_workload(const Options& options) {
  Workload workload = open_workload(options.workload);
  if (options.layers > 0 && workload.is_graph_file)
    throw InputError("--layers cannot cut a graph file; edit its nodes");
  if (options.layers > workload.config.layers()) {
    throw InputError("--layers {} is more than the {} of {}", options.layers, workload.config.layers(), workload.name);
  }
  if (std::error_code ignored; std::filesystem::is_regular_file(options.routing, ignored))
    workload.files.push_back(options.routing);
  return options.layers == 0 ? workload : workload.cut(options.layers);
}

void require_decoder(const Workload& workload, const char* asker) {
  if (!workload.graph.is_decoder())
    throw InputError("{} needs a whole language model, and {} draws no tokens", asker, workload.name);
}

void announce_weights(const Workload& workload) {
  for (const std::string& text : workload.notices) notice(text);
}

BackendChoice choose_backend(const Options& options) {
  if (options.device.empty() && options.target.empty() && options.recording.empty() && options.executor == "local") {
    try {
      runtime::driver();
    } catch (const Error&) {
      return {"h100", "", options.link};
    }
  }
  return {options.target, options.recording, options.link};
}

std::unique_ptr<Backend> select_backend(const Options& options) {
  const BackendChoice choice = choose_backend(options);
  return choice.target.empty() ? open_gpu() : open_simulator(choice.target, choice.link);
}

ExecutorSettings executor_settings(const Options& options) {
  return {std::filesystem::read_symlink("/proc/self/exe"), options.jobs,
          std::chrono::duration<double>(options.timeout_seconds)};
}

std::unique_ptr<Executor> select_executor(const Options& options) {
  if (options.executor == "slurm")
    return run_on_slurm(executor_settings(options), options.database + ".shards", options.sbatch_arguments);
  if (!options.sbatch_arguments.empty()) throw InputError("--sbatch needs --executor slurm");
  return run_locally(executor_settings(options));
}

Machine describe(Executor& executor, const BackendChoice& backend) {
  Machine machine = executor.call({Order::Kind::kDescribe, backend}).machine;
  if (machine.device.empty()) throw EnvironmentError("no worker lived to describe its GPU");
  return machine;
}

std::vector<Target> select_targets(const Options& options, const Workload& workload, int workers) {
  const int usual_context =
      options.prompt > 0 ? options.prompt : static_cast<int>(std::min<int64_t>(128, workload.config.rope.context));
  if (options.prompt > 0 || !options.contexts.empty())
    require_decoder(workload, options.prompt > 0 ? "--prompt" : "--context");
  const Routing routing = options.routing.empty() ? Routing{} : open_routing(options.routing, workload.graph.routers);
  std::vector<Target> targets;
  for (const int batch : options.batches.empty() ? std::vector{std::max(options.prompt, 1)} : options.batches) {
    for (const int context : options.contexts.empty() ? std::vector{usual_context} : options.contexts) {
      workload.check_context(context);
      if (context < options.prompt) throw InputError("--context {} is shorter than the prompt that ends it", context);
      const Target target = {.workers = workers,
                             .batch = batch,
                             .context = context,
                             .sequences = options.prompt > 0 ? 1 : 0,
                             .routing = routing};
      if (std::ranges::find(targets, target) == targets.end()) targets.push_back(target);
    }
  }
  return targets;
}

std::vector<Target> select_targets(const Options& options, const Workload& workload, const Machine& machine) {
  std::vector<Target> targets = select_targets(options, workload, machine.workers);
  if (!options.pinned.contains("devices"))
    require_memory(2 * workload.graph.parameters(), machine.free_bytes, machine.device);
  for (const Target& target : targets) {
    const Plan plan = megaloom::compile(workload.graph, options.pinned, target);
    require_memory(plan.device_bytes(), machine.free_bytes, machine.device);
    // A prediction would never compile it, and a worker would report it as one failed trial after another.
    if (workload.graph.holds<Custom>()) compile_cubin(emit_source(plan));
  }
  return targets;
}

Target only_one(const std::vector<Target>& targets) {
  if (targets.size() > 1) throw InputError("this command takes one --batch and one --context, not lists");
  return targets.front();
}

}  // namespace megaloom::cli
