#include "workloads/package.h"

#include "core/support/error.h"
#include "workloads/checkpoint/rules.h"

namespace megaloom {
namespace {

static_assert(static_cast<int>(DType::kF32) == static_cast<int>(Package::Port::Type::kF32) &&
              static_cast<int>(DType::kI32) == static_cast<int>(Package::Port::Type::kI32));

void add_ports(const Graph& graph, Package& package) {
  for (const std::vector<Port>* ports : {&graph.inputs, &graph.outputs}) {
    for (const Port& port : *ports) {
      // A share is whole vectors, so it has no padding.
      const int64_t parts = port.is_split ? std::ssize(package.buckets.front().manifest.devices) : 1;
      package.ports.push_back({port.name, ports == &graph.outputs, static_cast<Package::Port::Type>(port.type),
                               static_cast<int>(port.view.width / parts),
                               static_cast<int>(graph[port.view].row_bytes() / size_of(port.type) / parts),
                               static_cast<int>(port.limit), parts > 1});
    }
  }
}

}  // namespace

Package make_package(const Workload& workload, std::vector<Kernel> buckets, int max_sequences) {
  const Manifest& smallest = buckets.front().manifest;
  for (const Kernel& kernel : buckets) {
    if (kernel.manifest.weight_layout == smallest.weight_layout) continue;
    throw InputError(
        "the kernels for {} and {} tokens pack their weights differently; give all the same fusion knobs with --set",
        smallest.batch, kernel.manifest.batch);
  }
  Package package = {std::move(buckets), checkpoint_rules(workload)};
  if (!workload.graph.is_decoder()) {
    add_ports(workload.graph, package);
    return package;
  }
  const ModelConfig& config = workload.config;
  package.max_context = static_cast<int>(std::min<int64_t>(config.rope.context, kMaxContext));
  package.max_sequences = max_sequences;
  package.stop_tokens = config.stop_tokens;
  package.repetition_penalty = config.repetition_penalty;
  package.generation_refusal = config.generation_refusal;
  return package;
}

}  // namespace megaloom
