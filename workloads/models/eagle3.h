#pragma once

#include "workloads/models/model_config.h"

namespace megaloom {

/// Whether a config.json is that of an EAGLE head, of any version.
bool is_eagle(const JsonField& config);

struct Eagle3 {
  ModelConfig head;
  std::vector<int> feature_layers;  ///< of its model
};

/// Refuses a head that was not made for a model of this one's shape.
Eagle3 read_eagle3(const JsonField& config, const ModelConfig& model);

/// The config.json of a head as people train it for such a model.
std::string usual_eagle3_config(const ModelConfig& model);

}  // namespace megaloom
