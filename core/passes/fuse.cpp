#include "core/passes/fuse.h"

#include "core/support/text.h"

namespace megaloom {
namespace {

/// Finds who writes and reads a tensor, and lets nodes be dropped without moving the others.
class Rewriter {
 public:
  explicit Rewriter(Graph& graph)
      : graph_(graph), writer_(graph.tensors.size()), readers_(graph.tensors.size()), dropped_(graph.nodes.size()) {
    for (Node& node : graph.nodes) {
      writer_[node.output().tensor] = &node;
      for (const View& input : node.inputs()) readers_[input.tensor].push_back(&node);
    }
  }
  Rewriter(const Rewriter&) = delete;
  Rewriter& operator=(const Rewriter&) = delete;

  ~Rewriter() {
    std::vector<Node> kept;
    for (Node& node : graph_.nodes) {
      if (!dropped_[&node - graph_.nodes.data()]) kept.push_back(std::move(node));
    }
    graph_.nodes = std::move(kept);
  }

  [[nodiscard]] const std::vector<Node*>& readers(const View& view) const { return readers_[view.tensor]; }
  [[nodiscard]] Node& writer(const View& view) const { return *writer_[view.tensor]; }
  void drop(const Node& node) { dropped_[&node - graph_.nodes.data()] = true; }
  [[nodiscard]] bool is_dropped(const Node& node) const { return dropped_[&node - graph_.nodes.data()]; }

  void redirect(const View& from, const View& to) {
    for (Node* reader : readers_[from.tensor]) {
      for (View* input : reader->mutable_inputs()) {
        if (*input == from) *input = to;
      }
    }
  }

  /// The `Op` that makes this operand, if nothing else needs the result.
  template <class Op>
  [[nodiscard]] Op* feeder(const View& view) const {
    const bool is_private = graph_[view].kind == TensorKind::kActivation && readers(view).size() == 1;
    return is_private && view == graph_.whole(view.tensor) ? std::get_if<Op>(&writer(view).op) : nullptr;
  }

  /// Puts `fused` in the place of `node`, and drops the node whose work and name it takes over.
  void absorb(Node& node, const Node& absorbed, const Operator& fused) {
    graph_.tensors[absorbed.output().tensor].name.clear();
    node = {absorbed.scope, absorbed.role, fused};
    if (Tensor& output = graph_.tensors[node.output().tensor]; output.kind == TensorKind::kActivation) {
      output.name = node.name();
    }
    drop(absorbed);
  }

  /// Stacking a weight that something else reads, such as a tied embedding, would store it twice.
  [[nodiscard]] bool can_stack(const Linear& linear) const {
    return !linear.gated && readers(linear.weight).size() == 1 && (!linear.bias || readers(linear.bias).size() == 1);
  }

 private:
  Graph& graph_;
  std::vector<Node*> writer_;
  std::vector<std::vector<Node*>> readers_;
  std::vector<bool> dropped_;
};

/// Asked of each node that could be folded into another.
bool may_fuse(const Node& node, KnobReader& knobs) {
  const bool usually = knobs.flag("fusion", true, "default of every ROLE.fusion");
  return knobs.flag(node.role + ".fusion", usually, "make it a neighbour's prologue or epilogue");
}

Elementwise* elementwise(Node& node, Elementwise::Function function) {
  auto* op = std::get_if<Elementwise>(&node.op);
  return op != nullptr && op->function == function ? op : nullptr;
}

/// "q", "k", "v" give "qkv"; "gate", "up" give "gate_up".
std::string joint_role(const std::vector<Node*>& nodes) {
  const bool letters = std::ranges::all_of(nodes, [](const Node* node) { return node->role.size() == 1; });
  return join(nodes, letters ? "" : "_", [](const Node* node) { return node->role; });
}

View stack_weights(Graph& graph, const std::vector<Node*>& products, View Linear::* operand, bool interleaved) {
  if (!(std::get<Linear>(products[0]->op).*operand)) return {};
  Tensor stacked = graph[std::get<Linear>(products[0]->op).*operand];
  stacked.name = products[0]->scope + joint_role(products) + (operand == &Linear::bias ? ".bias" : ".weight");
  stacked.parts.clear();
  int64_t rows = 0;
  for (const Node* product : products) {
    WeightPart part = graph[std::get<Linear>(product->op).*operand].parts.front();
    part.interleaved = interleaved;
    part.first_row = interleaved ? std::ssize(stacked.parts) * kFragment / 2 : rows;
    rows += round_up(part.rows, kRowAlignment);
    stacked.parts.push_back(part);
  }
  stacked.shape[0] = rows;
  return graph.add(stacked);
}

template <class Op>
void fuse_adds(Graph& graph, View Op::* epilogue, bool of_weights, KnobReader& knobs) {
  Rewriter rewriter(graph);
  for (Node& node : graph.nodes) {
    const Elementwise* add = elementwise(node, Elementwise::Function::kAdd);
    if (add == nullptr || graph[add->right].is_fixed() != of_weights) continue;
    for (const auto& [product, addend] : {std::pair(add->right, add->left), std::pair(add->left, add->right)}) {
      const Op* op = rewriter.feeder<Op>(product);
      if (op == nullptr || op->*epilogue || (!of_weights && !may_fuse(node, knobs))) continue;
      Op fused = *op;
      fused.*epilogue = addend;
      fused.output = add->output;
      rewriter.absorb(node, rewriter.writer(product), fused);
      break;
    }
  }
}

void fuse_gates(Graph& graph) {
  Rewriter rewriter(graph);
  for (Node& node : graph.nodes) {
    const Elementwise* gating = elementwise(node, Elementwise::Function::kSiluGate);
    if (gating == nullptr) continue;
    const Linear* gate = rewriter.feeder<Linear>(gating->left);
    const Linear* up = rewriter.feeder<Linear>(gating->right);
    if (gate == nullptr || up == nullptr || gate->input != up->input || !gate->bias != !up->bias) continue;
    if (!rewriter.can_stack(*gate) || !rewriter.can_stack(*up)) continue;
    const std::vector<Node*> halves = {&rewriter.writer(gating->left), &rewriter.writer(gating->right)};
    const Linear fused = {.output = gating->output,
                          .input = gate->input,
                          .weight = stack_weights(graph, halves, &Linear::weight, true),
                          .bias = stack_weights(graph, halves, &Linear::bias, true),
                          .gated = true};
    halves[0]->role = joint_role(halves);
    rewriter.absorb(node, *halves[0], fused);
    rewriter.drop(*halves[1]);
  }
}

void stack_siblings(Graph& graph) {
  Rewriter rewriter(graph);
  for (Node& node : graph.nodes) {
    auto* first = std::get_if<Linear>(&node.op);
    if (first == nullptr || rewriter.is_dropped(node)) continue;
    std::vector<Node*> siblings;
    for (Node* reader : rewriter.readers(first->input)) {
      const auto* linear = std::get_if<Linear>(&reader->op);
      if (linear != nullptr && linear->input == first->input && !linear->bias == !first->bias &&
          rewriter.can_stack(*linear) && graph[linear->output].kind == TensorKind::kActivation &&
          linear->output.width % kRowAlignment == 0) {
        siblings.push_back(reader);
      }
    }
    if (siblings.size() < 2 || siblings[0] != &node) continue;

    const View weight = stack_weights(graph, siblings, &Linear::weight, false);
    const View bias = stack_weights(graph, siblings, &Linear::bias, false);
    const std::string role = joint_role(siblings);
    const View output = graph.add(
        {node.scope + role, TensorKind::kActivation, DType::kBf16, {Extent(kTokens), graph[weight].shape[0]}});
    int64_t offset = 0;
    for (const Node* sibling : siblings) {
      const View share = sibling->output();
      rewriter.redirect(share, {output.tensor, offset, share.width});
      offset += share.width;
      if (sibling != &node) rewriter.drop(*sibling);
    }
    node.role = role;
    *first = {.output = output, .input = first->input, .weight = weight, .bias = bias};
  }
}

/// Where an operator that starts with a product keeps its input, and the norm that it can apply to it.
struct Prologue {
  View* input = nullptr;
  Norm* norm = nullptr;
};

Prologue prologue_of(Node& node) {
  if (auto* linear = std::get_if<Linear>(&node.op)) return {&linear->input, &linear->norm};
  if (auto* route = std::get_if<Route>(&node.op)) return {&route->input, &route->norm};
  if (auto* experts = std::get_if<Experts>(&node.op)) return {&experts->input, &experts->norm};
  return {};
}

void fuse_row_norms(Graph& graph, KnobReader& knobs) {
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes) {
    const auto* norm = std::get_if<RmsNorm>(&node.op);
    if (norm == nullptr || norm->norm.gain.width != norm->input.width) continue;
    const auto multiplies_it = [norm](Node* reader) {
      const View* input = prologue_of(*reader).input;
      return input != nullptr && *input == norm->output && std::ranges::count(reader->inputs(), norm->output) == 1;
    };
    const std::vector<Node*>& readers = rewriter.readers(norm->output);
    if (graph[norm->output].kind != TensorKind::kActivation || !std::ranges::all_of(readers, multiplies_it)) continue;
    if (!may_fuse(node, knobs)) continue;
    for (Node* reader : readers) {
      *prologue_of(*reader).input = norm->input;
      *prologue_of(*reader).norm = norm->norm;
    }
    rewriter.drop(node);
  }
}

/// Folds a pair of `Op`s, one on the query and one on the key, into attention wherever `fold` accepts them.
template <class Op, class Fold>
void fuse_into_attention(Graph& graph, Fold fold, KnobReader& knobs) {
  Rewriter rewriter(graph);
  for (Node& node : graph.nodes) {
    auto* attention = std::get_if<Attention>(&node.op);
    if (attention == nullptr) continue;
    const Op* on_query = rewriter.feeder<Op>(attention->query);
    const Op* on_key = rewriter.feeder<Op>(attention->key);
    if (on_query == nullptr || on_key == nullptr || !may_fuse(rewriter.writer(attention->query), knobs)) continue;
    if (!fold(*attention, *on_query, *on_key)) continue;
    rewriter.drop(rewriter.writer(attention->query));
    rewriter.drop(rewriter.writer(attention->key));
    attention->query = on_query->input;
    attention->key = on_key->input;
  }
}

bool fold_rope(Attention& attention, const Rope& query, const Rope& key) {
  if (query.rotation != key.rotation || 2 * key.rotation.frequencies.width != attention.head_dim()) return false;
  if (query.positions != attention.positions || key.positions != attention.positions) return false;
  attention.rotation = key.rotation;
  return true;
}

bool fold_head_norms(Attention& attention, const RmsNorm& query, const RmsNorm& key) {
  if (query.norm.gain.width != attention.head_dim() || key.norm.gain.width != attention.head_dim()) return false;
  if (query.norm.epsilon != key.norm.epsilon) return false;
  attention.query_norm = query.norm;
  attention.key_norm = key.norm;
  return true;
}

/// The normalized row goes beside the sum, in one wider tensor.
void fuse_norms_after_sums(Graph& graph, KnobReader& knobs) {
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes) {
    const auto* norm = std::get_if<RmsNorm>(&node.op);
    if (norm == nullptr || norm->norm.gain.width != norm->input.width || norm->input.width > Combine::kWidestNorm)
      continue;
    if (graph[norm->input].kind != TensorKind::kActivation || graph[norm->output].kind != TensorKind::kActivation)
      continue;
    auto* sum = std::get_if<Combine>(&rewriter.writer(norm->input).op);
    if (sum == nullptr || sum->output != norm->input || !may_fuse(node, knobs)) continue;
    const View normalized = {sum->output.tensor, round_up(sum->output.width, kRowAlignment), sum->output.width};
    rewriter.redirect(norm->output, normalized);
    rewriter.drop(node);
    sum->norm = norm->norm;
    sum->output.width = normalized.offset + normalized.width;
    graph.tensors[sum->output.tensor].shape.back() = sum->output.width;
  }
}

}  // namespace

Graph fuse(Graph graph, TileFamily family, KnobReader& knobs) {
  fuse_adds(graph, &Linear::bias, true, knobs);
  fuse_gates(graph);
  stack_siblings(graph);
  fuse_adds(graph, &Linear::residual, false, knobs);
  fuse_adds(graph, &Experts::residual, false, knobs);
  if (family == TileFamily::kMma) fuse_row_norms(graph, knobs);  // wgmma's inputs never pass through registers
  fuse_into_attention<Rope>(graph, fold_rope, knobs);
  fuse_into_attention<RmsNorm>(graph, fold_head_norms, knobs);
  return graph;
}

Graph fuse_merges(Graph graph, KnobReader& knobs) {
  fuse_norms_after_sums(graph, knobs);
  return graph;
}

}  // namespace megaloom
