#pragma once

#include <memory>

#include "core/ir/graph.h"
#include "core/ir/precision.h"
#include "core/reference/weight_source.h"
#include "workloads/models/model_config.h"
#include "workloads/tensor_file.h"

namespace megaloom {

struct Draft;

struct Workload {
  std::string name;
  ModelConfig config;
  Graph graph;
  std::shared_ptr<const WeightSource> weights = std::make_shared<WeightSource>();
  std::vector<std::string> files;  ///< that it was read from
  bool has_random_weights = true;
  std::vector<std::string> notices;  ///< about the weights, for whoever is about to use them
  std::string argument = name;       ///< that opens it again, with `kept_layers` and `precision`
  int kept_layers = 0;
  Precision precision;
  bool is_graph_file = false;  ///< so `config` holds only what a graph tells
  double tolerance = 0;        ///< of the relative error, if the file decides it
  std::shared_ptr<const Example> example;
  std::shared_ptr<const Draft> draft;  ///< for speculative decoding

  /// The same model with at most this many layers. A graph file has none to cut.
  [[nodiscard]] Workload cut(int layers) const;
  /// As it was before it got one.
  [[nodiscard]] Workload without_draft() const;
  /// The router and the experts of one layer, with random weights.
  [[nodiscard]] Workload only_experts() const;
  /// The same for one product of its MLP.
  [[nodiscard]] Workload only_product(bool is_down) const;
  /// With longrope, a context past the one that the model was trained for takes other frequencies, at all positions.
  void fit_rope(int64_t context);
  /// Refuses a context past the model's limit.
  void check_context(int64_t context) const;
  /// For whoever generates tokens: refuses a model that asks for a kind of decoding that we lack.
  void check_generation() const;
};

/// `name` is a Hugging Face folder, a config.json, a graph file, a preset, or a model id in the local Hugging Face
/// cache, tried in that order. Everything is checked, and no weight is loaded.
Workload open_workload(const std::string& name);

/// A model with random weights, from the text of a config.json.
Workload workload_from_config(const std::string& name, const std::string& config);

}  // namespace megaloom
