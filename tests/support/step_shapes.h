#pragma once

// Steps that each reach one path of the tiles which small random models seldom do.

#include "codegen/kernels.h"
#include "runtime/device/device.h"
#include "tests/support/support.h"

namespace megaloom::test {

struct StepShape {
  std::string name;
  Settings model;
  Target target;
  Knobs knobs;
  std::string reaches;  ///< a part of its kernel's source

  friend std::ostream& operator<<(std::ostream& out, const StepShape& shape) { return out << shape.name; }
};

std::vector<StepShape> step_shapes();

void expect_shape_is_right(runtime::Device& device, KernelBuilder build, const StepShape& shape);

}  // namespace megaloom::test
