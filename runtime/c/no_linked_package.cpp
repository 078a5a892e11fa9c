// Only in Megaloom's own library. A bundle has kernels/linked.cpp in its place.

#include "runtime/c/handles.h"

std::shared_ptr<const megaloom::Package> megaloom::runtime::linked_package() {
  throw Error(Failure::kInput, "this library has no kernels of its own; give it a package from megaloom_open_package");
}
