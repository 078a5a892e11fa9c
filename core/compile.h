#pragma once

#include <functional>

#include "core/ir/plan.h"

namespace megaloom {

/// Receives the printed form of each stage.
using StageDump = std::function<void(const std::string& stage, const std::string& text)>;

/// Turns a graph into a verified plan. A pure function: the same arguments give the same plan.
Plan compile(const Graph& graph, const Knobs& pinned, const Target& target, const StageDump& dump = {});

/// With as many of the pins as suit: they may be meant for another shape, or stored by another version. Then with
/// as many `fallbacks` as suit beside those.
Plan compile_leniently(const Graph& graph, const Knobs& pinned, const Target& target, const Knobs& fallbacks = {});

}  // namespace megaloom
