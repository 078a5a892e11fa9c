#include "profiler/capture/toolkit_library.h"

#include <cuda.h>
#include <dlfcn.h>

#include "core/support/error.h"
#include "core/support/files.h"

namespace megaloom {

ToolkitLibrary::ToolkitLibrary(const std::string& name) : ToolkitLibrary(name, CUDA_VERSION / 1000) {}

ToolkitLibrary::ToolkitLibrary(const std::string& name, int major_version)
    : file_(fmt::format("lib{}.so.{}", name, major_version)) {
  const std::string toolkit = environment("CUDA_HOME").value_or("/usr/local/cuda");
  for (const std::string& folder : {std::string(), toolkit + "/lib64/", toolkit + "/extras/CUPTI/lib64/"}) {
    handle_ = dlopen((folder + file_).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
  }
  throw EnvironmentError("{} was not found; install it on the loader's path, or set CUDA_HOME to a toolkit that has it",
                         file_);
}

void* ToolkitLibrary::address_of(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) throw EnvironmentError("{} lacks {}; install a newer CUDA toolkit", file_, symbol);
  return address;
}

}  // namespace megaloom
