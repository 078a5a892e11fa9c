#include "core/passes/pack_weights.h"

#include "core/passes/rewriter.h"

namespace megaloom {
namespace {

constexpr abi::WeightFormat kLossless = {abi::Element::kLossless};

bool shrinks(const Tensor& weight) {
  const auto columns = static_cast<int>(weight.width());
  return weight.format.is_plain() && columns % kRowAlignment == 0 &&
         kLossless.strip_bytes(columns) < weight.format.strip_bytes(columns) &&
         std::ranges::none_of(weight.parts, &WeightPart::packs_badly);
}

bool multiplies(const Node* node) {
  return std::holds_alternative<Linear>(node->op) || std::holds_alternative<Experts>(node->op);
}

}  // namespace

Graph pack_weights(Graph graph, KnobReader& knobs) {
  std::vector<Tensor*> weights;
  {
    const Rewriter rewriter(graph);
    for (TensorId id = 0; id < std::ssize(graph.tensors); ++id) {
      Tensor& tensor = graph.tensors[id];
      if (tensor.is_matrix() && shrinks(tensor) && std::ranges::any_of(rewriter.readers({id}), multiplies))
        weights.push_back(&tensor);
    }
  }
  const bool usually = false;
  if (knobs.choose("packing", {"plain", "lossless"}, usually ? "lossless" : "plain",
                   "lossless keeps bfloat16 weights in 12 bits") == "lossless") {
    for (Tensor* weight : weights) weight->format = kLossless;
  }
  return graph;
}

}  // namespace megaloom
