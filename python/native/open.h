#pragma once

#include <memory>

#include "runtime/engine/engine.h"

namespace megaloom::python {

// `settings` is JSON, with the fields of `Settings` in megaloom/engine.py.

/// Refuses a model or a machine that could not serve, whatever the weights.
void check_model(const std::string& settings);

/// Compiles a model or reads a bundle, and loads the weights. The engine keeps all that it needs alive.
std::shared_ptr<runtime::Engine> open_engine(const std::string& settings);

}  // namespace megaloom::python
