#pragma once

#include "profiler/measure/evaluator.h"

namespace megaloom {

/// Plays back the trials in a database, failures included, as fast as they ran. Its times count as predicted.
std::unique_ptr<Backend> open_recording(const std::string& database);

}  // namespace megaloom
