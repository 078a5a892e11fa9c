#pragma once

#include "codegen/buckets.h"
#include "codegen/kernels.h"
#include "runtime/engine/engine.h"
#include "validate/generate.h"
#include "workloads/workload.h"

namespace megaloom {

struct EngineShape {
  runtime::CacheSize cache;
  int chunk = 1;  ///< tokens of the largest step; 1 if no prompt is longer than that

  [[nodiscard]] BucketShape buckets(const Chip& chip) const {
    return {Target::on(chip, cache.sequences, cache.context), chunk};
  }
};

/// The least that serves a request at once, with steps of at most `chunk` tokens.
EngineShape shape_for(const GenerationRequest& request, int chunk);

/// Loads the weights, and shows its progress.
void load_weights(runtime::Model& model, const runtime::WeightProvider& provider);

/// A workload in the engine that bundles ship. Everything is compiled and loaded here, and nothing later. The device
/// and the workload must outlive it.
class ServedModel {
 public:
  ServedModel(runtime::Device& device, KernelBuilder build, const Workload& workload, const std::vector<Plan>& buckets,
              const runtime::CacheSize& cache);

  runtime::Model& model() { return model_; }
  runtime::Engine& engine() { return engine_; }
  std::vector<Generated> generate(const GenerationRequest& request);

 private:
  const Graph& graph_;
  runtime::Model model_;
  runtime::Engine engine_{model_};
};

}  // namespace megaloom
