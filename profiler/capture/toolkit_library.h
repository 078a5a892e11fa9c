#pragma once

#include <string>

namespace megaloom {

/// A library of the CUDA toolkit that only some commands need, loaded on demand and for good.
class ToolkitLibrary {
 public:
  /// Looks for lib`name`.so of the toolkit's major version, on the loader's path and then in the toolkit.
  explicit ToolkitLibrary(const std::string& name);
  /// For one that has versions of its own.
  ToolkitLibrary(const std::string& name, int major_version);

  template <class Function>
  Function* find(const char* symbol) const {
    return reinterpret_cast<Function*>(address_of(symbol));
  }

 private:
  [[nodiscard]] void* address_of(const char* symbol) const;

  std::string file_;
  void* handle_ = nullptr;
};

/// A function of a ToolkitLibrary, with the type that its header declares.
#define MEGALOOM_IMPORT(library, function) (library).find<decltype(::function)>(#function)

}  // namespace megaloom
