#pragma once

// Words for what a kernel reports.

#include <tuple>

#include "manifest/manifest.h"

namespace megaloom::runtime {

/// Tasks are numbered in dependency order, so the first that stalled held up the others.
inline auto order_of(const abi::Stall& stall) {
  return std::tuple(stall.kind == abi::kNoStall, stall.kind == abi::kQueueStall, stall.kind != abi::kRankStall,
                    stall.task.id);
}

/// Names the SM, the task and the event.
std::string describe_hang(const Manifest& manifest, const abi::Stall& stall);
std::string describe_bad_row(const abi::Alarms& alarms, const abi::LaunchArgs& args);

}  // namespace megaloom::runtime
