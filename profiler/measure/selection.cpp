#include "profiler/measure/selection.h"

#include "codegen/nvrtc.h"
#include "core/support/error.h"
#include "core/support/log.h"
#include "core/support/text.h"
#include "runtime/device/cuda_device.h"
#include "runtime/device/cuda_driver.h"
#include "validate/session.h"

namespace megaloom {

BackendChoice BackendChoice::or_prediction() const {
  try {
    if (is_gpu()) runtime::driver();
    return *this;
  } catch (const Error&) {
    return {.target = "h100", .link = link, .is_fallback = true};
  }
}

std::unique_ptr<Backend> BackendChoice::open() const {
  return is_gpu() ? open_gpu(like) : open_simulator(target, link);
}

Knobs place_ranks(const std::string& workload, const RankRequest& request, Knobs pinned) {
  std::vector<int> devices = request.devices;
  int ranks = devices.empty() ? request.ranks : static_cast<int>(devices.size());
  if (request.ranks > 0 && request.ranks != ranks)
    throw InputError("--tp {} needs as many --devices, not {}", request.ranks, ranks);
  if (ranks > Ranks::kMost) throw InputError("there can be at most {} ranks, not {}", Ranks::kMost, ranks);
  if (devices.size() == 1 && devices[0] != 0)
    throw InputError("choose a single GPU with CUDA_VISIBLE_DEVICES, not --devices");
  if (ranks > 0 && pinned.contains("devices"))
    throw InputError("--tp and --devices set the knob devices; drop --set devices");
  if (ranks == 0) ranks = least_ranks(workload);
  if (ranks == 1 || pinned.contains("devices")) return pinned;

  if (devices.empty()) {
    const bool shares = request.uses_gpus && (request.is_traced || runtime::CudaDevice::count() < ranks);
    if (shares) notice(fmt::format("the {} ranks share one GPU", ranks));
    for (int rank = 0; rank < ranks; ++rank) devices.push_back(shares ? 0 : rank);
  }
  if (request.uses_gpus && request.is_traced && std::ranges::max(devices) > 0) {
    throw InputError(
        "ranks can be traced and tuned only on the first GPU, as with --devices 0,0; bench times several GPUs, and "
        "--target predicts them");
  }
  pinned["devices"] = join(devices, ",");
  return pinned;
}

Plan plan_within(const Machine& machine, const Workload& workload, const Knobs& pinned, const Target& target,
                 const std::vector<TunedStep>& tuned) {
  const int bits = std::min(workload.graph.fewest_bits(), resident_knobs(pinned).contains("packing") ? 12 : 16);
  if (!pinned.contains("devices"))
    require_memory(workload.graph.parameters() * bits / 8, machine.free_bytes, machine.device);
  Plan plan = plan_step(workload.graph, pinned, target, tuned);
  require_memory(plan.device_bytes(), machine.free_bytes, machine.device);
  // A prediction would never compile it, and a worker would report it as one failed trial after another.
  if (workload.graph.holds<Custom>()) compile_cubin(plan);
  return plan;
}

}  // namespace megaloom
