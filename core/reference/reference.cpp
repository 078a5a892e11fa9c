#include "core/reference/reference.h"

#include "core/reference/evaluation.h"
#include "core/support/error.h"

namespace megaloom {

Reference::Reference(const Graph& graph, const WeightSource& weights)
    : graph_(graph), values_(std::make_unique<Evaluation>(graph.tensors, weights)) {}

Reference::~Reference() = default;

std::vector<int> Reference::step(std::span<const Row> rows) {
  values_->begin(rows);
  values_->set_integers(graph_.find(kTokenIds), column(rows, &Row::token));
  values_->set_integers(graph_.find(kPositions), column(rows, &Row::position));
  for (const Node& node : graph_.nodes) {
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
  return values_->integers(graph_.find(kNextTokens));
}

std::vector<float> Reference::logits(int row) {
  const Matrix& all = values_->whole(graph_.find(kLogits).tensor);
  return {all.row(row).begin(), all.row(row).end()};
}

void Reference::retire(int sequence) {
  for (TensorId tensor = 0; tensor < std::ssize(graph_.tensors); ++tensor) {
    if (graph_.tensors[tensor].kind == TensorKind::kCache) set_cache(tensor, sequence, {});
  }
}

void Reference::set_cache(TensorId cache, int sequence, std::vector<float> rows) {
  values_->cache(cache, sequence) = std::move(rows);
}

}  // namespace megaloom
