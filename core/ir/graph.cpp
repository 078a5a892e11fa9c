#include "core/ir/graph.h"

#include <numeric>
#include <ranges>

#include "core/support/error.h"

namespace megaloom {

View Node::output() const {
  return std::visit([](const auto& concrete) { return concrete.output; }, op);
}

std::vector<View> Node::outputs() const {
  std::vector<View> views = std::visit(
      [](const auto& concrete) {
        if constexpr (requires { concrete.outputs(); }) return concrete.outputs();
        return std::vector{concrete.output};
      },
      op);
  std::erase(views, View());
  return views;
}

std::vector<View*> Node::mutable_inputs() {
  std::vector<View*> views = std::visit([](auto& concrete) { return concrete.inputs(); }, op);
  std::erase_if(views, [](const View* view) { return !*view; });
  return views;
}

std::vector<View> Node::inputs() const {
  Node copy{.op = op};
  std::vector<View> views;
  for (const View* view : copy.mutable_inputs()) views.push_back(*view);
  return views;
}

View Graph::add(Tensor tensor) {
  tensors.push_back(std::move(tensor));
  return whole(static_cast<TensorId>(tensors.size()) - 1);
}

View Graph::find(const std::string& name) const {
  const auto found = std::ranges::find(tensors, name, &Tensor::name);
  if (found == tensors.end()) throw Bug("the graph has no tensor named {}", name);
  return whole(static_cast<TensorId>(found - tensors.begin()));
}

std::vector<bool> Graph::used_tensors() const {
  std::vector<bool> used(tensors.size());
  for (const Node& node : nodes) {
    for (const View& output : node.outputs()) used[output.tensor] = true;
    for (const View& input : node.inputs()) used[input.tensor] = true;
  }
  return used;
}

bool Graph::mixes_tokens() const {
  return holds<SelfAttention>() || holds<Pooling>() || std::ranges::any_of(nodes, [](const Node& node) {
           if (const auto* op = std::get_if<Elementwise>(&node.op)) return op->formula.reads_positions();
           if (const auto* op = std::get_if<Reduce>(&node.op)) return op->prologue.reads_positions();
           if (const auto* op = std::get_if<BatchedMatmul>(&node.op))
             return op->left.reads_positions() || op->right.reads_positions();
           const auto* custom = std::get_if<Custom>(&node.op);
           return custom != nullptr && std::ranges::any_of(custom->code->reads, &CustomTile::Read::whole_sequence);
         });
}

std::vector<int> Graph::axes_of(const Port& port) const {
  std::vector<int> usual(token_axes.size());
  std::iota(usual.begin(), usual.end(), 0);
  usual.resize(usual.size() + port.shape.size(), Port::kOwnAxis);
  return port.axes.value_or(usual);
}

int Graph::most_tokens() const {
  int64_t tokens = 1;
  for (const TokenAxis& axis : token_axes) tokens = std::min<int64_t>(tokens * axis.size, kMaxTokensWithoutCache);
  return static_cast<int>(tokens);
}

int Graph::fewest_bits() const {
  return std::ranges::min(tensors | std::views::transform([](const Tensor& tensor) { return tensor.format.bits(); }));
}

int64_t Graph::parameters() const {
  const std::vector<bool> used = used_tensors();
  int64_t count = 0;
  for (TensorId id = 0; id < std::ssize(tensors); ++id) {
    if (!used[id]) continue;
    const Tensor& tensor = tensors[id];
    for (const WeightPart& part : tensor.parts) {
      if (!part.is_optional && !part.is_buffer) count += part.rows * (tensor.is_matrix() ? tensor.width() : 1);
    }
  }
  return count;
}

}  // namespace megaloom
