#pragma once

#include "codegen/buckets.h"
#include "codegen/kernels.h"
#include "runtime/engine/server.h"
#include "validate/generate.h"
#include "validate/session.h"
#include "workloads/workload.h"

namespace megaloom {

struct EngineShape {
  runtime::CacheSize cache;
  int chunk = 1;  ///< tokens of the largest step; 1 if no prompt is longer than that

  [[nodiscard]] BucketShape buckets(int workers) const {
    return {{.workers = workers, .batch = cache.sequences, .context = cache.context}, chunk};
  }
};

/// The least that serves a request at once, with steps of at most `chunk` tokens.
EngineShape shape_for(const GenerationRequest& request, int chunk);

/// A model that serves requests. Everything is compiled and loaded here, and nothing later. The workload must outlive
/// it.
class Engine {
 public:
  Engine(runtime::Device& device, KernelBuilder build, const Workload& workload, const std::vector<Plan>& buckets,
         const runtime::CacheSize& cache);

  runtime::Server& server() { return *server_; }
  std::vector<Generated> generate(const GenerationRequest& request);

 private:
  runtime::Device& device_;
  const Graph& graph_;
  int64_t vocabulary_;
  std::unique_ptr<Residence> residence_;
  std::vector<std::unique_ptr<Session>> sessions_;
  std::unique_ptr<runtime::Server> server_;
};

/// Shrinks a pool of no given size to what fits beside the plans, as long as the longest sequence still does. Throws
/// if memory is short even so.
void fit_cache(runtime::CacheSize& cache, const std::vector<Plan>& plans, const runtime::Device& device);

}  // namespace megaloom
