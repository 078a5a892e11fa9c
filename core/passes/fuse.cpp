#include "core/passes/fuse.h"

#include "core/passes/fuse_formulas.h"
#include "core/passes/fuse_norms.h"
#include "core/passes/rewriter.h"
#include "core/support/text.h"

namespace megaloom {
namespace {

/// The node's formula, if it reads so many operands, each at its own column.
const Formula* plain_formula(const Node& node, std::size_t operands) {
  const auto* op = std::get_if<Elementwise>(&node.op);
  return op != nullptr && op->formula.is_plain(operands) ? &op->formula : nullptr;
}

/// "q", "k", "v" give "qkv"; "gate", "up" give "gate_up"; "mlp.w1", "mlp.w3" give "mlp.w1_w3".
std::string joint_role(const std::vector<Node*>& nodes) {
  const bool letters = std::ranges::all_of(nodes, [](const Node* node) { return node->role.size() == 1; });
  const std::string module = nodes[0]->role.substr(0, nodes[0]->role.rfind('.') + 1);
  return module + join(nodes, letters ? "" : "_", [&](const Node* node) {
           return node->role.substr(node->role.starts_with(module) ? module.size() : 0);
         });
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
    const Formula* add = plain_formula(node, 2);
    if (add == nullptr || add->expression != Expression::call("add")) continue;
    const View left = add->operands[0].view;
    const View right = add->operands[1].view;
    for (const auto& [product, addend] : {std::pair(right, left), std::pair(left, right)}) {
      const Op* op = rewriter.feeder<Op>(product);
      if (op == nullptr || op->*epilogue || graph[addend].is_fixed() != of_weights) continue;
      // In the wgmma family a Combine adds the residual. It takes no gate, and stores bfloat16.
      if constexpr (requires { op->gated; }) {
        if (op->gated) continue;
      }
      if constexpr (requires { op->ranks; }) {
        if (op->kind != Collective::Kind::kAllReduce) continue;
      }
      if (!of_weights && (graph[node.output()].type != DType::kBf16 || !may_fuse(node, knobs))) continue;
      Op fused = *op;
      fused.*epilogue = addend;
      fused.output = node.output();
      rewriter.absorb(node, rewriter.writer(product), fused);
      break;
    }
  }
}

void fuse_activations(Graph& graph) {
  Rewriter rewriter(graph);
  for (Node& node : graph.nodes) {
    const Formula* formula = plain_formula(node, 1);
    const Linear* product = formula != nullptr ? rewriter.feeder<Linear>(formula->operands[0].view) : nullptr;
    if (product == nullptr || !product->activation.is_identity()) continue;
    Linear fused = *product;
    fused.output = node.output();
    fused.activation = formula->expression;
    rewriter.absorb(node, rewriter.writer(product->output), fused);
  }
}

/// Finds f(gate) * up, where operand `side` is the gate.
void fuse_gates(Graph& graph, int side) {
  Rewriter rewriter(graph);
  for (Node& node : graph.nodes) {
    const Formula* gating = plain_formula(node, 2);
    if (gating == nullptr || graph[node.output()].type != DType::kBf16) continue;
    const std::optional<Expression> activation = gating->expression.gate(side);
    const Linear* gate = rewriter.feeder<Linear>(gating->operands[side].view);
    const Linear* up = rewriter.feeder<Linear>(gating->operands[1 - side].view);
    if (!activation || gate == nullptr || up == nullptr || gate->input != up->input || !gate->bias != !up->bias)
      continue;
    if (!rewriter.can_stack(*gate, *up) || !rewriter.can_stack(*up, *gate) || !up->activation.is_identity()) continue;
    const std::vector<Node*> halves = {&rewriter.writer(gate->output), &rewriter.writer(up->output)};
    const Linear fused = {.output = node.output(),
                          .input = gate->input,
                          .weight = stack_weights(graph, halves, &Linear::weight, true),
                          .bias = stack_weights(graph, halves, &Linear::bias, true),
                          .gated = true,
                          .activation = Expression::gating(activation->substitute({gate->activation}))};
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
          rewriter.can_stack(*linear, *first) && linear->activation.is_identity() &&
          graph[linear->output].kind == TensorKind::kActivation && linear->output.width % kRowAlignment == 0) {
        siblings.push_back(reader);
      }
    }
    std::ranges::sort(siblings);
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

/// Finds sigmoid(gate) * attention, where operand `side` is the gate.
void fuse_output_gates(Graph& graph, int side, KnobReader& knobs) {
  Rewriter rewriter(graph);
  for (Node& node : graph.nodes) {
    const Formula* gating = plain_formula(node, 2);
    if (gating == nullptr || gating->expression.gate(side) != Expression::call("sigmoid")) continue;
    const View gate = gating->operands[side].view;
    const Attention* attention = rewriter.feeder<Attention>(gating->operands[1 - side].view);
    if (attention == nullptr || attention->gate || graph[gate].is_fixed()) continue;
    if (graph[node.output()].type != DType::kBf16 || !may_fuse(node, knobs)) continue;
    Attention fused = *attention;
    fused.output = node.output();
    fused.gate = gate;
    rewriter.absorb(node, rewriter.writer(attention->output), fused);
  }
}

bool fold_rope(Attention& attention, const Rope& query, const Rope& key) {
  if (query.rotation != key.rotation || query.head_dim != key.head_dim || key.head_dim != attention.head_dim())
    return false;
  if (query.positions != attention.positions || key.positions != attention.positions) return false;
  attention.rotation = key.rotation;
  return true;
}

bool fold_head_norms(Attention& attention, const RmsNorm& query, const RmsNorm& key) {
  if (query.norm.gain.width != attention.head_dim() || key.norm.gain.width != attention.head_dim()) return false;
  if (query.norm.epsilon != key.norm.epsilon || query.norm.adds_one != key.norm.adds_one) return false;
  attention.query_norm = query.norm;
  attention.key_norm = key.norm;
  return true;
}

}  // namespace

Graph fuse(Graph graph, const Target& target, const TileTraits& tiles, KnobReader& knobs) {
  fuse_adds(graph, &Linear::bias, true, knobs);
  merge_activations(graph);
  fuse_activations(graph);
  for (const int side : {0, 1}) fuse_gates(graph, side);
  stack_siblings(graph);
  for (const int side : {0, 1}) fuse_output_gates(graph, side, knobs);
  fuse_adds(graph, &Linear::residual, false, knobs);
  fuse_adds(graph, &Experts::residual, false, knobs);
  fuse_adds(graph, &Collective::residual, false, knobs);
  merge_formulas(graph, tiles, knobs);
  if (tiles.fuses_row_norms) fuse_row_norms(graph, target, knobs);
  fuse_into_attention<Rope>(graph, fold_rope, knobs);
  fuse_into_attention<RmsNorm>(graph, fold_head_norms, knobs);
  return graph;
}

}  // namespace megaloom
