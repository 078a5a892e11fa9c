// Megaloom from C++: find_package(Megaloom), and link Megaloom::Megaloom.

#pragma once

#include <map>
#include <stdexcept>
#include <string>

#pragma GCC visibility push(default)
namespace megaloom::api {

/// What every function here throws.
class Error : public std::runtime_error {
 public:
  Error(int exit_code, const std::string& message) : std::runtime_error(message), exit_code_(exit_code) {}
  /// What the command line would exit with.
  [[nodiscard]] int exit_code() const { return exit_code_; }

 private:
  int exit_code_;
};

/// A workload at one shape. Each field is the command line's flag of that name.
struct Candidate {
  std::string workload;
  int layers = 0;  ///< 0 for all
  int batch = 1;
  int context = 128;
  std::map<std::string, std::string> knobs;
  std::string target = "h100";
};

std::string version();

/// A step's microseconds by the simulator. Needs no GPU.
double predicted_us(const Candidate& candidate);

/// As `megaloom export --target`, into a folder that is empty or absent. An empty prefix is made of the workload's
/// name.
void export_bundle(const Candidate& candidate, const std::string& folder, const std::string& prefix = "");

}  // namespace megaloom::api
#pragma GCC visibility pop
