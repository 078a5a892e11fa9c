#pragma once

#include "runtime/generate.h"
#include "runtime/launcher/server.h"
#include "tuner/kernels.h"
#include "workloads/workload.h"

namespace megaloom {

struct EngineShape {
  launcher::CacheSize cache;
  int chunk = 1;  ///< tokens of the largest step; 1 if no prompt is longer than that
};

/// The least that serves a request at once, with steps of at most `chunk` tokens.
EngineShape shape_for(const GenerationRequest& request, int chunk);

/// The plans that together serve every step of a shape, smallest first. A step runs on the first that fits it. The pins
/// must suit the plan for a full batch; each other plan takes those that it can.
std::vector<Plan> plan_buckets(const Graph& graph, const Knobs& pinned, const EngineShape& shape, int workers);

/// A model that serves requests. Everything is compiled and loaded here, and nothing later.
class Engine {
 public:
  Engine(launcher::Device& device, KernelBuilder build, const Workload& workload, const std::vector<Plan>& buckets,
         const launcher::CacheSize& cache);

  launcher::Server& server() { return *server_; }
  std::vector<Generated> generate(const GenerationRequest& request);

 private:
  launcher::Device& device_;
  int64_t vocabulary_;
  std::unique_ptr<Residence> residence_;
  std::vector<std::unique_ptr<Session>> sessions_;
  std::unique_ptr<launcher::Server> server_;
};

/// Device memory for all buckets together.
int64_t engine_bytes(const std::vector<Plan>& buckets, const launcher::CacheSize& cache);

/// Shrinks the pool to what fits in memory, as long as the longest sequence still does.
void fit_cache(launcher::CacheSize& cache, const std::vector<Plan>& buckets, int64_t free_bytes);

}  // namespace megaloom
