#include "core/ops/delta_net.h"

#include <fmt/core.h>

#include "core/reference/evaluation.h"
#include "core/support/parallel.h"

namespace megaloom {
namespace {

using RowVector = Eigen::RowVectorXf;

constexpr float kUnitEpsilon = 1e-6F;  ///< under the roots that make queries and keys unit vectors

float sigmoid_of(float x) { return 1 / (1 + std::exp(-x)); }
float softplus_of(float x) { return std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x))); }
RowVector silu_of(const RowVector& row) {
  return row.unaryExpr([](float x) { return x * sigmoid_of(x); });
}
RowVector unit(const RowVector& row) { return row / std::sqrt(row.squaredNorm() + kUnitEpsilon); }

/// One head's columns of a matrix that has all queries, keys and values side by side.
Matrix head_columns(const DeltaNet& op, const Matrix& all, int64_t head) {
  const int64_t first = head / (op.heads() / op.key_heads()) * op.key_dim();
  Matrix own(all.rows(), op.history.width);
  own << all.middleCols(first, op.key_dim()), all.middleCols(op.key.width + first, op.key_dim()),
      all.middleCols(2 * op.key.width + head * op.value_dim(), op.value_dim());
  return own;
}

/// A head's part of the state of a token's sequence, as it is before that token.
Eigen::Map<Matrix> state_before(Evaluation& values, const View& state, int token, int64_t head) {
  const int64_t rows = values.shape(state)[2].size;
  const Row& row = values.rows()[token];
  Eigen::Map<Matrix> own(&values.cache(state.tensor, row.sequence)[head * rows * state.width], rows, state.width);
  if (row.position == 0) own.setZero();
  return own;
}

}  // namespace

std::string DeltaNet::attributes() const {
  return fmt::format("heads={} key_heads={} epsilon={}", heads(), key_heads(), norm.epsilon);
}

void DeltaNet::evaluate(Evaluation& values) const {
  const int64_t taps = values.shape(history)[2].size + 1;
  Matrix inputs(values.tokens(), 2 * key.width + value.width);
  inputs << values.get(query), values.get(key), values.get(value);
  const Matrix filters = Matrix::Map(values.get(filter).data(), inputs.cols(), taps).transpose();
  const Matrix gates = values.get(gate);
  const Matrix rates = values.get(rate);
  const Matrix decays = values.get(decay);
  const Matrix log_scales = values.weight_part(decay_weights, 0);
  const Matrix biases = values.weight_part(decay_weights, 1);
  const RowVector gain = values.get(norm.gain);
  for (const Row& row : values.rows()) {
    for (const View& pool : {state, history})
      values.cache(pool.tensor, row.sequence).resize(heads() * values.shape(pool)[2].size * pool.width);
  }

  Matrix result(values.tokens(), output.width);
  parallel_for(heads(), [&](int64_t head) {
    const Matrix own_inputs = head_columns(*this, inputs, head);
    const Matrix own_filters = head_columns(*this, filters, head);
    for (int token = 0; token < values.tokens(); ++token) {
      Eigen::Map<Matrix> earlier = state_before(values, history, token, head);
      Matrix window(taps, history.width);
      window << earlier, own_inputs.row(token);
      earlier = window.bottomRows(taps - 1);
      const RowVector mixed = silu_of(window.cwiseProduct(own_filters).colwise().sum());
      const RowVector own_query = unit(mixed.head(key_dim())) / std::sqrt(static_cast<float>(key_dim()));
      const RowVector own_key = unit(mixed.segment(key_dim(), key_dim()));

      Eigen::Map<Matrix> memory = state_before(values, state, token, head);
      memory *= std::exp(-std::exp(log_scales(0, head)) * softplus_of(decays(token, head) + biases(0, head)));
      const RowVector change =
          sigmoid_of(rates(token, head)) * (mixed.tail(value_dim()) - own_key * memory.transpose());
      memory += change.transpose() * own_key;

      RowVector read = own_query * memory.transpose();
      read /= std::sqrt(read.array().square().mean() + norm.epsilon);
      result.row(token).segment(head * value_dim(), value_dim()) =
          read.cwiseProduct(gain).cwiseProduct(silu_of(gates.row(token).segment(head * value_dim(), value_dim())));
    }
  });
  values.set(output, std::move(result));
}

// A head is one task's, which can then normalize it too: so the whole operator is one hop.
TaskGrid DeltaNet::tile(const TileContext& context) const {
  const Target& target = context.target;
  const int64_t taps = context.tensors[history.tensor].shape[2].size + 1;
  const bool has_blocks = chunks && target.has_prompts();
  const int64_t block_bytes = kFragment * (4 * key_dim() + 4 * value_dim() + 184);
  TaskGrid grid = {
      .shape = {Extent(kTokens), heads()},
      .tile = {.name = kName,
               .constants = {{"kHeads", heads()},
                             {"kAllHeads", decay_weights.width / 2},
                             {"kGroup", heads() / key_heads()},
                             {"kKeyDim", key_dim()},
                             {"kValueDim", value_dim()},
                             {"kTaps", taps},
                             {"kEpsilon", norm.epsilon},
                             {"kUnitEpsilon", kUnitEpsilon},
                             {"kIsListed", static_cast<bool>(chunks)},
                             {"kHasPrompts", target.has_prompts()}},
               .scratch_bytes = has_blocks ? block_bytes : 4 * (history.width + value_dim() + kConsumerWarps),
               .page_bytes = 4 * kFragment * key_dim()},
      .operands = {output, query, key, value, gate, rate, decay, filter, decay_weights, norm.gain, state, history,
                   chunks}};
  for (const View& whole : {positions, sequences, filter, decay_weights, norm.gain, chunks}) {
    if (whole)
      grid.accesses.push_back({AccessMode::kRead, whole.tensor, Region(context.tensors[whole.tensor].shape.size())});
  }

  // The task of a chunk's first token takes all of them.
  const bool takes_own_token = !chunks && !target.has_prompts();
  const Span tokens = takes_own_token ? Span::along(0) : Span::all();
  for (const View& input : {query, key, value, gate, rate, decay}) {
    const bool has_own_columns = !chunks && (heads() == key_heads() || (input != query && input != key));
    grid.accesses.push_back(
        {AccessMode::kRead,
         input.tensor,
         {tokens, has_own_columns ? Span::along(1, input.width / heads(), input) : Span::of(input)}});
  }
  grid.accesses.push_back(takes_own_token ? block_access(AccessMode::kWrite, output, value_dim())
                                          : Access{AccessMode::kScatter, output.tensor, Region(2)});
  if (!chunks) {
    for (const View& pool : {state, history})
      grid.accesses.push_back({AccessMode::kUpdate, pool.tensor, {Span::along(0), Span::along(1), {}, {}}});
    grid.stream_sharers = ceil_div(target.batch, target.sequence_count());
    return grid;
  }

  // The tasks take turns at the heads of the listed chunks.
  const int64_t items = target.sequence_count() * heads();
  const int64_t tasks = std::min<int64_t>(target.workers, target.batch * heads());
  for (const View& pool : {state, history}) grid.accesses.push_back({AccessMode::kScatter, pool.tensor, Region(4)});
  grid.shape = {tasks};
  grid.arguments = {tasks};
  grid.polls = false;
  grid.turns = ceil_div(items, tasks) + (target.batch - target.sequence_count()) / kFragment * ceil_div(heads(), tasks);
  grid.late_stream_bytes = 2 * items * (4 * value_dim() * key_dim() + 2 * (taps - 1) * history.width) / tasks;
  return grid;
}

TaskGrid ChunkList::tile(const TileContext& /*context*/) const {
  return {.shape = {1},
          .accesses = {{AccessMode::kRead, sequences.tensor, {Span::all()}},
                       {AccessMode::kRead, positions.tensor, {Span::all()}},
                       {AccessMode::kWrite, output.tensor, Region(2)}},
          .tile = {kName, {}, 4 * kConsumerWarps},
          .operands = {output}};
}

}  // namespace megaloom
