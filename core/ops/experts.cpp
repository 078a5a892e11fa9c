#include "core/ops/experts.h"

#include "core/reference/evaluation.h"
#include "core/support/error.h"
#include "core/support/parallel.h"

namespace megaloom {

void Experts::lay_out(Tensor& gate_up, int64_t width) {
  const int64_t expert_rows = 2 * round_up(width, kRowAlignment);
  gate_up.shape[0] = std::ssize(gate_up.parts) / 2 * expert_rows;
  for (int64_t index = 0; index < std::ssize(gate_up.parts); ++index) {
    WeightPart& part = gate_up.parts[index];
    part.rows = width;
    part.first_row = index / 2 * expert_rows + index % 2 * kFragment / 2;
  }
}

void Experts::evaluate(Evaluation& values) const {
  if (norm || residual) throw Bug("the reference runs graphs before fusion");
  const Matrix activations = values.get(input);
  const Matrix weights = values.get(routes);
  const std::vector<int>& chosen = values.integers(routes);
  Matrix results(std::ssize(chosen), output.width);
  parallel_for(count, [&](int64_t expert) {
    std::vector<int64_t> rows;
    std::vector<int64_t> tokens;
    for (int64_t row = 0; row < std::ssize(chosen); ++row) {
      if (chosen[row] != expert) continue;
      rows.push_back(row);
      tokens.push_back(row / routes.width);
    }
    if (rows.empty()) return;
    const auto project = [&](const Matrix& from, const View& weight, const View& bias, int64_t part) {
      Matrix product = from * values.weight_part(weight, part).transpose();
      if (bias) product.rowwise() += values.weight_part(bias, part).row(0);
      return product;
    };
    const Matrix gathered = activations(tokens, Eigen::all);
    const Matrix gate = project(gathered, gate_up, gate_up_bias, 2 * expert);
    const Matrix up = project(gathered, gate_up, gate_up_bias, 2 * expert + 1);
    const Matrix hidden = gate.binaryExpr(up, [&](float a, float b) { return activation.evaluate(std::array{a, b}); });
    results(rows, Eigen::all) = project(hidden, down, down_bias, expert);
  });
  Matrix sums(values.tokens(), output.width);
  for (int token = 0; token < values.tokens(); ++token) {
    sums.row(token) = weights.row(token) * results.middleRows(token * routes.width, routes.width);
  }
  values.set(output, std::move(sums));
}

}  // namespace megaloom
