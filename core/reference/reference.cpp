#include "core/reference/reference.h"

#include "core/reference/evaluation.h"
#include "core/support/error.h"

namespace megaloom {

Reference::Reference(const Graph& graph, const WeightSource& weights)
    : graph_(graph), values_(std::make_unique<Evaluation>(graph.tensors, weights)) {}

Reference::~Reference() = default;

std::vector<int> Reference::step(std::span<const Row> rows) {
  values_->begin(rows);
  for (std::size_t index = 0; index < graph_.inputs.size(); ++index) {
    const Port& port = graph_.inputs[index];
    values_->set_rows(port.view, [&](int row) { return input_of(rows[row], graph_.inputs, index); });
    const Matrix& all = values_->whole(port.view.tensor);
    if (port.type == DType::kI32) values_->set_integers(port.view, {all.data(), all.data() + all.size()});
  }
  for (int64_t index = 0; index < std::ssize(graph_.routers); ++index) {
    const Router& router = graph_.routers[index];
    values_->set_integers(router.pinned, pins_of(rows, index, router.top_k, router.top_k));
  }
  for (const Node& node : graph_.nodes) {
    for (const View& input : node.inputs()) {
      if (graph_[input].parts.size() <= 1 && !graph_[input].is_matrix()) values_->hold(input);
    }
    std::visit(
        [&](const auto& op) {
          if constexpr (requires { op.evaluate(*values_); }) {
            op.evaluate(*values_);
          } else {
            throw Bug("the reference runs graphs before fusion");
          }
        },
        node.op);
  }
  const auto tokens = std::ranges::find(graph_.outputs, DType::kI32, &Port::type);
  return tokens != graph_.outputs.end() ? values_->integers(tokens->view) : std::vector<int>();
}

std::vector<float> Reference::logits(int row) {
  std::vector<float> results;
  for (const Port& port : graph_.outputs) {
    if (port.type == DType::kI32) continue;
    const auto own = values_->whole(port.view.tensor).row(row);
    results.insert(results.end(), own.begin(), own.end());
  }
  return results;
}

std::vector<std::vector<int>> Reference::routes() {
  std::vector<std::vector<int>> all(values_->tokens());
  for (const Router& router : graph_.routers) {
    const std::vector<int>& chosen = values_->integers(router.chosen);
    for (std::size_t index = 0; index < chosen.size(); ++index) all[index / router.top_k].push_back(chosen[index]);
  }
  return all;
}

float Reference::regret() const { return values_->regret(); }

void Reference::retire(int sequence) {
  for (TensorId tensor = 0; tensor < std::ssize(graph_.tensors); ++tensor) {
    if (graph_.tensors[tensor].kind == TensorKind::kCache) set_cache(tensor, sequence, {});
  }
}

std::span<const float> Reference::cache(TensorId cache, int sequence) const { return values_->cache(cache, sequence); }

void Reference::set_cache(TensorId cache, int sequence, std::vector<float> rows) {
  values_->cache(cache, sequence) = std::move(rows);
}

}  // namespace megaloom
