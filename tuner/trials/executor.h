#pragma once

#include <chrono>
#include <filesystem>

#include "profiler/measure/evaluator.h"
#include "tuner/trials/orders.h"

namespace megaloom {

/// Gets orders to worker processes, and their answers back. A worker that crashes or hangs is replaced, and its
/// candidate gets that verdict.
class Executor {
 public:
  virtual ~Executor() = default;

  /// Whether another order now would keep some core or GPU from idling.
  [[nodiscard]] virtual bool has_room() const = 0;
  /// Every order gets one answer.
  virtual void submit(Order order) = 0;
  /// The answers that have come, after a short wait if there are none. Throws a worker's error.
  virtual std::vector<Answer> collect() = 0;
  /// Stops whatever would outlive this process. From any thread.
  virtual void abandon() {}

  /// For when no other order is out. An order that is lost is sent again, twice at most.
  Answer call(const Order& order);
  /// Asks a worker, so that this process never opens the GPU.
  Machine describe(const BackendChoice& backend);
};

struct ExecutorSettings {
  std::filesystem::path program;  ///< Megaloom itself
  int jobs = 0;                   ///< workers; 0 for one on each GPU, or a usual number of shards
  std::chrono::duration<double> timeout = std::chrono::minutes(5);  ///< of one trial
};

/// Compiles on all cores, and measures on this machine's GPUs.
std::unique_ptr<Executor> run_locally(const ExecutorSettings& settings);

/// A job array for each round of orders. Its nodes must see `folder`, the program and the workload where they are here.
std::unique_ptr<Executor> run_on_slurm(const ExecutorSettings& settings, const std::filesystem::path& folder,
                                       const std::vector<std::string>& sbatch_arguments);
/// The life of one task of such an array.
void serve_shard(const ExecutorSettings& settings, const std::filesystem::path& orders);

/// The life of a worker process: answers the orders on its standard input until that ends, or its GPU faults.
void serve_orders();

/// Plays back the trials in a database, failures included, as fast as they ran. Its times count as predicted.
std::unique_ptr<Backend> open_recording(const std::string& database);

}  // namespace megaloom
