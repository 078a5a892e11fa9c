#pragma once

#include "workloads/workload.h"

namespace megaloom {

/// Whether a folder has weights, and not just a config or the outputs of `run`. Refuses those that we cannot read.
bool has_weights(const std::filesystem::path& folder);

/// Gives a workload the weights in a Hugging Face folder or a safetensors file, once they are checked against its
/// graph. `lender` is the model of a drafter.
void attach_weights(Workload& workload, const std::filesystem::path& folder_or_file, const Workload* lender = nullptr);

}  // namespace megaloom
