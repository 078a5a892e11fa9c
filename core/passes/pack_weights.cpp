#include "core/passes/pack_weights.h"

namespace megaloom {
namespace {

constexpr abi::WeightFormat kLossless = {abi::Element::kLossless};

bool shrinks(const Tensor& weight) {
  const auto columns = static_cast<int>(weight.width());
  return weight.is_matrix() && weight.format.is_plain() && columns % kRowAlignment == 0 &&
         kLossless.strip_bytes(columns) < weight.format.strip_bytes(columns) &&
         std::ranges::none_of(weight.parts, &WeightPart::packs_badly);
}

}  // namespace

Graph pack_weights(Graph graph, KnobReader& knobs) {
  // It is no default, since all kernels of a model share one copy of its weights, and prefill loses about a tenth.
  if (knobs.choose("packing", {"plain", "lossless"}, "plain", "lossless keeps bfloat16 weights in 12 bits") == "plain")
    return graph;
  for (const Node& node : graph.nodes) {
    if (std::holds_alternative<Embedding>(node.op)) continue;  // which reads too little to gain
    for (const View& input : node.inputs()) {
      if (shrinks(graph[input])) graph.tensors[input.tensor].format = kLossless;
    }
  }
  return graph;
}

}  // namespace megaloom
