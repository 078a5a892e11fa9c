#include "workloads/checkpoint/rules.h"

#include "workloads/models/family.h"

namespace megaloom {

CheckpointRules checkpoint_rules(const Workload& workload) {
  const Family* family = workload.config.family;
  CheckpointRules rules = family != nullptr ? family->tensors : CheckpointRules{.fused_experts = fused_experts()};
  const auto uses = [&](const std::string& name) {
    return std::ranges::count(workload.graph.tensors, name, &Tensor::name) > 0;
  };
  std::erase_if(rules.ties, [&](const auto& tie) { return !uses(tie.used) || uses(tie.twin); });
  std::ranges::copy(workload.config.left_out, std::back_inserter(rules.left_out));
  rules.quantization = workload.config.quantization;
  rules.rounds = !workload.precision.quantize.empty();
  rules.allows_unused = workload.is_graph_file || workload.kept_layers != 0;
  if (workload.graph.has_cache()) rules.config = workload.config.expectations;
  // Of a model that is cut, any checkpoint will do that has the layers.
  if (workload.kept_layers != 0)
    std::erase_if(rules.config, [](const auto& one) { return one.any_of.front().keys.front() == "num_hidden_layers"; });
  return rules;
}

}  // namespace megaloom
