#include "core/passes/shard.h"

#include <charconv>
#include <set>
#include <sstream>
#include <utility>

#include "core/support/error.h"

namespace megaloom {
namespace {

enum class Layout : std::uint8_t {
  kWhole,    ///< the same on every rank
  kShare,    ///< each has a run of the columns
  kPartial,  ///< the ranks' rows add up to it
};

class Sharder {
 public:
  Sharder(Graph& graph, int ranks) : graph_(graph), ranks_(ranks) {
    for (const Port& port : graph.inputs) {
      if (port.is_split) divide(port);
    }
  }

  void add(Node node) {
    const View output = node.output();
    const Layout layout = std::visit([this](auto& op) { return place(op); }, node.op);
    const auto port = std::ranges::find(graph_.outputs, output, &Port::view);
    const Layout wanted = port == graph_.outputs.end() ? layout : (port->is_split ? Layout::kShare : Layout::kWhole);
    View own = output;
    if (wanted != layout) own = temporary(output, node.name());
    if (layout == Layout::kShare) own = resize(own, share_width(node.op, output));
    layouts_[own.tensor] = layout;
    std::visit([&](auto& op) { op.output = own; }, node.op);
    writers_.emplace(own.tensor, graph_.nodes.emplace_back(node));
    if (wanted != layout) convert(own, wanted == Layout::kShare ? divide(*port) : output, wanted);
  }

 private:
  /// Of an operator that has been placed. A vocabulary's shares are rounded up.
  [[nodiscard]] int64_t share_width(const Operator& op, const View& output) const {
    if (const auto* linear = std::get_if<Linear>(&op)) return graph_[linear->weight].shape[0].size;
    const auto* elementwise = std::get_if<Elementwise>(&op);
    return elementwise != nullptr ? elementwise->formula.width : output.width / ranks_;
  }

  template <class Op>
  Layout place(Op& op) {
    for (View* input : op.inputs()) *input = as(*input, Layout::kWhole);
    return Layout::kWhole;
  }

  Layout place(Embedding& op) {
    op.is_sharded = split_of(op.table) != Split::kNone;
    op.table = divide_weight(op.table);
    return op.is_sharded ? Layout::kPartial : Layout::kWhole;
  }

  Layout place(Linear& op) {
    const Split split = split_of(op.weight);
    op.weight = divide_weight(op.weight);
    op.input = as(op.input, split == Split::kColumns ? Layout::kShare : Layout::kWhole);
    if (split == Split::kNone) return Layout::kWhole;
    return split == Split::kColumns ? Layout::kPartial : Layout::kShare;
  }

  Layout place(Elementwise& op) {
    // So two blocks side by side need one sum over the ranks, and a block's scale stays in its matmul.
    // What has been summed already, as a residual has, is taken whole.
    const auto is_partial = [this](const auto& operand) {
      return layouts_[operand.view.tensor] == Layout::kPartial && !wholes_.contains(operand.view.tensor);
    };
    const Expression& expression = op.formula.expression;
    if ((expression.is_scaling() || expression == Expression::call("add")) &&
        std::ranges::all_of(op.formula.operands, is_partial))
      return Layout::kPartial;
    const auto is_share = [this](const Formula::Operand& operand) {
      return layouts_[operand.view.tensor] == Layout::kShare;
    };
    const Layout layout =
        std::ranges::all_of(op.formula.operands,
                            [&](const auto& one) { return is_share(one) || graph_[one.view].is_fixed(); })
            ? Layout::kShare
            : Layout::kWhole;
    for (Formula::Operand& operand : op.formula.operands) {
      if (layout == Layout::kShare && !is_share(operand))
        graph_.tensors[operand.view.tensor].parts.front().split = Split::kRows;
      operand.view = graph_[operand.view].is_fixed() ? divide_weight(operand.view) : as(operand.view, layout);
    }
    op.formula.width = op.formula.operands.front().view.width;
    return layout;
  }

  // These work head by head.
  Layout place(RmsNorm& op) {
    const Layout layout = keep_heads(op.input);
    if (op.input.width % op.norm.gain.width == 0) return layout;
    throw InputError("{} normalizes all heads together, so ranks cannot divide them; leave out --tp",
                     graph_[op.norm.gain].name);
  }
  Layout place(Rope& op) { return keep_heads(op.input); }
  Layout keep_heads(View& input) {
    const Layout layout = layouts_[input.tensor] == Layout::kShare ? Layout::kShare : Layout::kWhole;
    input = as(input, layout);
    return layout;
  }

  Layout place(Attention& op) {
    for (View* heads : {&op.query, &op.key, &op.value}) *heads = as(*heads, Layout::kShare);
    for (const View& cache : {op.key_cache, op.value_cache}) graph_.tensors[cache.tensor].shape[1].size /= ranks_;
    if (op.options.sinks) op.options.sinks = divide_weight(op.options.sinks);
    return Layout::kShare;
  }

  Layout place(DeltaNet& op) {
    for (View* heads : {&op.query, &op.key, &op.value, &op.gate, &op.rate, &op.decay})
      *heads = as(*heads, Layout::kShare);
    for (const View& state : {op.state, op.history}) graph_.tensors[state.tensor].shape[1].size /= ranks_;
    return Layout::kShare;
  }

  /// All heads share the latents, so every rank keeps them whole.
  Layout place(LatentAttention& op) {
    op.query = as(op.query, Layout::kShare);
    op.latent = as(op.latent, Layout::kWhole);
    op.weight = divide_weight(op.weight);
    return Layout::kShare;
  }

  /// Every rank has a share of each expert's width, so all get the same load whatever the routing.
  Layout place(Experts& op) {
    op.input = as(op.input, Layout::kWhole);
    const int64_t width = share_of(op.down.width, "the experts' width");
    Experts::lay_out(graph_.tensors[op.gate_up.tensor], width);
    if (op.gate_up_bias) {
      Experts::lay_out(graph_.tensors[op.gate_up_bias.tensor], width);
      op.gate_up_bias = graph_.whole(op.gate_up_bias.tensor);
    }
    op.down = resize(op.down, width);
    for (const View& weight : {op.gate_up, op.down}) require_whole_groups(graph_[weight]);
    return Layout::kPartial;
  }

  [[nodiscard]] Split split_of(const View& weight) const { return graph_[weight].parts.front().split; }

  [[nodiscard]] int64_t share_of(int64_t size, const std::string& what, int64_t unit = 1) const {
    if (size % (ranks_ * unit) == 0) return size / ranks_;
    throw InputError("{} ranks cannot evenly divide {} of {}{}; choose another --tp", ranks_, what, size,
                     unit > 1 ? fmt::format(" in multiples of {}", unit) : "");
  }

  View resize(const View& view, int64_t width) {
    graph_.tensors[view.tensor].shape.back() = width;
    return graph_.whole(view.tensor);
  }

  View divide(const Port& port) {
    layouts_[port.view.tensor] = Layout::kShare;
    return resize(port.view, share_of(port.view.width, port.name + "'s columns", kRowAlignment));
  }

  View divide_weight(const View& view) {
    Tensor& tensor = graph_.tensors[view.tensor];
    WeightPart& part = tensor.parts.front();
    if (part.split == Split::kNone || !divided_.insert(view.tensor).second) return graph_.whole(view.tensor);
    if (part.split == Split::kColumns) {
      resize(view, share_of(view.width, part.name + "'s columns"));
    } else {
      divide_rows(tensor, part);
    }
    require_whole_groups(tensor);
    return graph_.whole(view.tensor);
  }

  /// A shard may begin within a block's rows, since each band of it carries its own scales.
  void require_whole_groups(const Tensor& shard) const {
    const abi::WeightFormat& format = shard.format;
    const WeightPart& part = shard.parts.front();
    const bool by_columns = part.split == Split::kColumns;
    const int64_t share = by_columns ? shard.width() : part.rows;
    const int unit = by_columns ? format.group.columns : (format.group.rows > 1 ? format.factor_rows() : 1);
    if (!format.is_quantized() || unit == 0 || share % unit == 0) return;
    throw InputError(
        "{} ranks would each take {} {} of {}, which cuts through a group of {} that share a scale; choose another "
        "--tp",
        ranks_, share, by_columns ? "columns" : "rows", part.name, unit);
  }

  void divide_rows(Tensor& tensor, WeightPart& part) const {
    const int64_t rows = part.split == Split::kRows ? share_of(part.rows, part.name + "'s rows")
                                                    : round_up(ceil_div(part.rows, ranks_), kRowAlignment);
    if (rows * (ranks_ - 1) >= part.rows)
      throw InputError("a vocabulary of {} is too small for {} ranks", part.rows, ranks_);
    tensor.shape[0] = part.rows = rows;
  }

  View temporary(const View& like, std::string name) {
    return graph_.add({std::move(name), TensorKind::kActivation, graph_[like].type, {Extent(kTokens), like.width}});
  }

  /// `view` still has the width of the graph before sharding.
  View as(const View& view, Layout wanted) {
    if (!view || graph_[view].is_fixed()) return view;
    const View own = graph_.whole(view.tensor);
    if (layouts_[view.tensor] == wanted) return own;
    if (wanted != Layout::kWhole) throw Bug("a share of {} is needed, and it is not split", graph_[view].name);
    View& whole = wholes_[view.tensor];
    if (!whole) {
      whole = temporary(view, graph_[view].name + ".whole");
      convert(own, whole, wanted);
    }
    return whole;
  }

  void convert(const View& from, const View& to, Layout wanted) {
    using Kind = Collective::Kind;
    const Kind kind = layouts_[from.tensor] == Layout::kShare
                          ? Kind::kAllGather
                          : (wanted == Layout::kShare ? Kind::kReduceScatter : Kind::kAllReduce);
    const Node origin = writers_.contains(from.tensor) ? writers_.at(from.tensor) : Node{"", graph_[from].name};
    graph_.nodes.push_back({origin.scope, origin.role + (kind == Kind::kAllGather ? "_gather" : "_sum"),
                            Collective{to, from, kind, ranks_}});
    layouts_[to.tensor] = wanted;
  }

  Graph& graph_;
  int ranks_;
  std::map<TensorId, Layout> layouts_;
  std::map<TensorId, Node> writers_;
  std::map<TensorId, View> wholes_;
  std::set<TensorId> divided_;
};

}  // namespace

Ranks choose_ranks(const Target& target, KnobReader& knobs) {
  const std::string text = knobs.text("devices", "the GPU of each rank");
  if (text.empty()) return {};
  Ranks ranks = {{}};
  std::istringstream words(text + ",");
  bool is_list = true;
  for (std::string word; std::getline(words, word, ',');) {
    int& device = ranks.devices.emplace_back(-1);
    is_list &=
        std::from_chars(word.data(), word.data() + word.size(), device).ptr == word.data() + word.size() && device >= 0;
  }
  const int different = static_cast<int>(std::set(ranks.devices.begin(), ranks.devices.end()).size());
  if (!is_list || ranks.count() < 2 || ranks.count() > Ranks::kMost || (different != 1 && different != ranks.count()))
    throw InputError("devices cannot be '{}'; name 2 to {} GPUs that all differ, as in 0,1, or one for all, as in 0,0",
                     text, Ranks::kMost);
  if (ranks.per_device() > target.workers)
    throw InputError("{} ranks cannot share {} SMs", ranks.count(), target.workers);
  return ranks;
}

Graph shard(Graph graph, int ranks) {
  if (ranks == 1) return graph;
  const auto is_split = [](const Tensor& tensor) {
    return !tensor.parts.empty() && tensor.parts.front().split != Split::kNone;
  };
  if (std::ranges::none_of(graph.tensors, is_split))
    throw InputError("only built-in models can be sharded, and graph files cannot");
  const auto require_even = [ranks](int64_t count, const char* heads) {
    if (count % ranks != 0)
      throw InputError("{} ranks cannot evenly divide {} {}; choose another --tp", ranks, count, heads);
  };
  for (const Node& node : graph.nodes) {
    if (const auto* op = std::get_if<Attention>(&node.op)) require_even(op->kv_heads(), "KV heads");
    if (const auto* op = std::get_if<DeltaNet>(&node.op)) require_even(op->key_heads(), "key heads of DeltaNet");
    if (const auto* op = std::get_if<LatentAttention>(&node.op)) require_even(op->heads(), "heads");
  }
  Sharder sharder(graph, ranks);
  for (const Node& node : std::exchange(graph.nodes, {})) sharder.add(node);
  return graph;
}

}  // namespace megaloom
