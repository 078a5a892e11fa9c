#pragma once

#include <nlohmann/json.hpp>

#include "codegen/kernels.h"
#include "tests/support/support.h"
#include "validate/session.h"

namespace megaloom::test {

std::filesystem::path example_graph(const std::string& name);
Workload open_graph(const nlohmann::json& file);

/// A graph file of about 20 operators of every general kind, with forks, joins and odd sizes.
nlohmann::json random_graph(unsigned seed);
/// Holds one against the reference under all three schedulers. The seed also picks the batch and some knobs.
void expect_random_graph_is_right(runtime::Device& device, KernelBuilder build, unsigned seed);

}  // namespace megaloom::test
