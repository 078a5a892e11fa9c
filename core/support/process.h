#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace megaloom {

struct Finished {
  int exit_code = 0;  ///< 128 + the signal, if one ended it
  std::string output;
  std::string errors;
};

/// Runs a program to its end, or kills it at the time limit. No shell sees the arguments. Nothing if it cannot start.
std::optional<Finished> run_process(const std::vector<std::string>& command,
                                    std::chrono::seconds limit = std::chrono::minutes(10));

}  // namespace megaloom
