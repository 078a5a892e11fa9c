#include "validate/first_use.h"

#include "codegen/emit.h"
#include "codegen/nvrtc.h"
#include "core/support/activity.h"
#include "core/support/error.h"
#include "core/support/log.h"
#include "runtime/device/cuda_device.h"
#include "validate/checker.h"

namespace megaloom {

void check_first_use(runtime::Device& device, KernelBuilder build, const Workload& workload,
                     const std::vector<Plan>& buckets) {
  const Arch arch = device.arch();
  if (build != build_for_gpu || arch.is_proven()) return;
  std::string subject = fmt::format("checked on {} as {}, driver {}, NVRTC {}", device.name(), arch.name(),
                                    runtime::CudaDevice::driver_version(), nvrtc_version());
  for (const Plan& plan : buckets) subject += to_text(plan.chosen_knobs()) + emit_source(plan);
  cached(subject, [&] {
    notice(fmt::format("these kernels are new to {} as {}, so they are compared with the reference first",
                       device.name(), arch.name()));
    const Activity activity("checking the kernels");
    check_buckets(device, build, workload, buckets);
    return Binary{"passed"};
  });
}

}  // namespace megaloom
