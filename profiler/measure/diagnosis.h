#pragma once

#include <string>
#include <vector>

namespace megaloom {

struct Finding {
  std::string subject;
  bool ok = false;
  std::string detail;
  std::string remedy;  ///< if it is not ok
};

/// Tries each thing that Megaloom depends on.
std::vector<Finding> diagnose();

}  // namespace megaloom
