#include "codegen/kernels.h"

#include "codegen/emit.h"
#include "codegen/host_compiler.h"
#include "codegen/manifest.h"
#include "codegen/nvrtc.h"
#include "core/support/activity.h"
#include "core/support/parallel.h"

namespace megaloom {

Kernel build_for_gpu(const Plan& plan) { return {make_manifest(plan), compile_cubin(plan).image}; }

Kernel build_for_emulator(const Plan& plan) {
  return {make_manifest(plan), compile_for_emulator(emit_source(plan)).image};
}

std::vector<Kernel> build_all(KernelBuilder build, const std::vector<Plan>& plans) {
  std::vector<Kernel> kernels(plans.size());
  Activity activity("compiling the kernels", std::ssize(plans));
  parallel_for(std::ssize(plans), [&](int64_t index) {
    kernels[index] = build(plans[index]);
    activity.advance();
  });
  return kernels;
}

}  // namespace megaloom
