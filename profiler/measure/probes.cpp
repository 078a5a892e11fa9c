#include "profiler/measure/probes.h"

#include "codegen/emit.h"
#include "codegen/nvrtc.h"
#include "core/ir/cards.h"
#include "core/support/statistics.h"
#include "manifest/abi.h"

namespace megaloom {
namespace {

/// They measure the card itself, whichever other it stands in for.
std::unique_ptr<runtime::Module> load_probes(runtime::Device& device) {
  const Arch arch = Card::arch_of(device.arch().real_capability());
  return device.load(compile_cubin(emit_arch(arch) + "#include \"codegen/device/runtime/probes.cuh\"\n", arch).image);
}

}  // namespace

double measure_read_rate(runtime::Device& device, Timer& timer) {
  constexpr std::int64_t kFarPastL2 = std::int64_t{8} << 30;
  const std::int64_t turn_bytes = std::int64_t{device.workers()} * abi::kProbePageBytes;
  const std::int64_t turns = std::min(kFarPastL2, device.free_bytes() / 2) / turn_bytes;
  const runtime::Buffer source(device, turns * turn_bytes);
  source.fill(0x5A);
  const auto probes = load_probes(device);
  const abi::ProbeArgs args = {source.as<char>(), static_cast<abi::u32>(turns)};
  const runtime::KernelCall call = {.entry = "megaloom_read_probe",
                                    .blocks = device.workers(),
                                    .shared_bytes = abi::kProbePages * (abi::kProbePageBytes + 8),
                                    .args = &args};
  return static_cast<double>(source.bytes()) / median(timer.time([&] { probes->launch(call); }, 20));
}

std::int64_t measure_clock_step(runtime::Device& device) {
  const runtime::Buffer result(device, sizeof(std::int64_t));
  const auto probes = load_probes(device);
  const abi::ProbeArgs args = {result.as<char>(), 100'000};
  probes->launch({.entry = "megaloom_clock_probe", .args = &args});
  return result.read<std::int64_t>().front();
}

}  // namespace megaloom
