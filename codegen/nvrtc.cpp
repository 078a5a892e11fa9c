#include "codegen/nvrtc.h"

#include <nvrtc.h>

#include <array>
#include <memory>
#include <vector>

#include "codegen/embedded.h"
#include "codegen/emit.h"
#include "core/ir/cards.h"
#include "core/support/error.h"
#include "core/support/text.h"

namespace megaloom {
namespace {

constexpr std::array kOptions = {"--std=c++20", "--ptxas-options=-v"};

std::string build_target(const Arch& arch) {
  if (arch.stand_in == 0) return arch.name();
  // Code that trades registers has no PTX for later cards, so it is compiled for the one at hand.
  if (arch.trades_registers || arch.stand_in < arch.capability) return Card::arch_of(arch.stand_in).name();
  return fmt::format("compute_{}", arch.capability);
}

void check(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) throw EnvironmentError("NVRTC failed: {}", nvrtcGetErrorString(result));
}

std::string fetch(nvrtcProgram program, decltype(nvrtcGetCUBINSize)* get_size, decltype(nvrtcGetCUBIN)* get) {
  std::size_t size = 0;
  check(get_size(program, &size));
  std::string bytes(size, '\0');
  check(get(program, bytes.data()));
  return bytes;
}

Binary run_nvrtc(const std::string& source, const std::string& target) {
  std::vector<const char*> paths;
  std::vector<const char*> contents;
  for (const EmbeddedFile& file : embedded_files()) {
    paths.push_back(file.path);
    contents.push_back(file.contents);
  }
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", static_cast<int>(paths.size()), contents.data(),
                           paths.data()));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program, nvrtcDestroyProgram);
  const std::string target_option = "--gpu-architecture=" + target;
  const std::array options = {target_option.c_str(), kOptions[0], kOptions[1]};
  const nvrtcResult result = nvrtcCompileProgram(program, options.size(), options.data());
  if (result == NVRTC_ERROR_INVALID_OPTION)
    throw EnvironmentError("NVRTC {} cannot compile for {}; install a newer CUDA toolkit", nvrtc_version(), target);
  std::string log = fetch(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog);
  std::erase(log, '\0');
  if (result == NVRTC_ERROR_COMPILATION) {
    blame_custom_tiles(source, log);
    throw Bug("the generated kernel does not compile:\n{}", log);
  }
  check(result);
  if (target.starts_with("compute_")) return {fetch(program, nvrtcGetPTXSize, nvrtcGetPTX), log};
  return {fetch(program, nvrtcGetCUBINSize, nvrtcGetCUBIN), log};
}

/// The largest number that stands right before `label` anywhere in the log.
int largest_before(const std::string& log, const std::string& label) {
  int largest = 0;
  for (std::size_t at = log.find(label); at != std::string::npos; at = log.find(label, at + 1)) {
    const std::size_t start = log.find_last_not_of("0123456789", at - 1) + 1;
    if (start < at) largest = std::max(largest, std::stoi(log.substr(start, at - start)));
  }
  return largest;
}

}  // namespace

Binary compile_cubin(const std::string& source, const Arch& arch) {
  const std::string target = build_target(arch);
  return cached("nvrtc " + nvrtc_version() + target + join(kOptions, " ") + source,
                [&] { return run_nvrtc(source, target); });
}

Binary compile_cubin(const Plan& plan, bool trace) { return compile_cubin(emit_source(plan, trace), plan.target.arch); }

std::string nvrtc_version() {
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor));
  return fmt::format("{}.{}", major, minor);
}

Resources parse_resources(const std::string& log) {
  return {largest_before(log, " registers"), largest_before(log, " bytes spill stores"),
          largest_before(log, " bytes stack frame")};
}

}  // namespace megaloom
