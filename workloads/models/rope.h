#pragma once

#include "workloads/models/model_config.h"

namespace megaloom {

/// Reads rope_parameters, or rope_theta with rope_scaling, and works out the frequencies.
RopeConfig read_rope(const JsonField& root, int64_t head_dim, int64_t max_positions, double usual_theta,
                     std::vector<std::string>& assumed);

}  // namespace megaloom
