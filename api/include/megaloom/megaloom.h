// Megaloom from C++: find_package(Megaloom), and link Megaloom::Megaloom.

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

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
  std::string quantize;  ///< empty to take the weights as they are
  std::string kv_cache = "bf16";
};

/// Builds or edits a graph file. Everything means what it does there. Adding an item under a name that its list already
/// has replaces that item. Nothing is checked until `save`.
class Graph {
 public:
  using Shape = std::vector<std::variant<std::int64_t, std::string>>;

  Graph();
  /// A graph file, or any other workload as `megaloom graph` writes it.
  explicit Graph(const std::string& workload);
  Graph(Graph&& other) noexcept;
  Graph& operator=(Graph&& other) noexcept;
  ~Graph();

  // Each returns `name`, so that calls nest.
  std::string extent(const std::string& name, int max);
  std::string input(const std::string& name, const Shape& shape, const std::string& type = "bfloat16");
  std::string weight(const std::string& name, const Shape& shape);
  /// `attributes` is a JSON object with the node's other keys.
  std::string node(const std::string& name, const std::string& op, const std::vector<std::string>& inputs,
                   const std::string& attributes = "{}");
  std::string output(const std::string& name, const std::string& type = "bfloat16");

  /// Any key of the file, such as "weights_from", to a JSON value.
  void set(const std::string& key, const std::string& json);
  [[nodiscard]] std::string json() const;
  /// Writes nothing unless the file would be read. Relative paths in it start from its folder.
  void save(const std::string& path) const;

 private:
  struct Contents;
  std::unique_ptr<Contents> contents_;
};

std::string version();

/// A step's microseconds by the simulator. Needs no GPU.
double predicted_us(const Candidate& candidate);

/// As `megaloom export --target`, into a folder that is empty or absent. An empty prefix is made of the workload's
/// name.
void export_bundle(const Candidate& candidate, const std::string& folder, const std::string& prefix = "");

}  // namespace megaloom::api
#pragma GCC visibility pop
