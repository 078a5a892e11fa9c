#include "core/passes/split.h"

#include <bit>
#include <utility>

namespace megaloom {
namespace {

class Splitter {
 public:
  Splitter(Graph& graph, const Target& target, const TileTraits& tiles, KnobReader& knobs)
      : graph_(graph), target_(target), tiles_(tiles), knobs_(knobs) {}

  template <class Op>
  void split(const Node& node, const Op& /*op*/) {
    graph_.nodes.push_back(node);
  }

  void split(const Node& node, Attention attention) {
    attention.splits = choose_splits(node, attention);
    if (tiles_.takes_chunks) return split_by_runs(node, attention);
    if (attention.splits.most == 1) return emit(node, "", attention);
    attention.parts =
        temporary(node, ".parts", DType::kF32, {attention.heads(), attention.splits.most, attention.head_dim() + 2});
    Attention parts = attention;
    parts.output = parts.parts;
    // The plain name goes to the one that attends at the planned context.
    const bool is_split = attention.splits.at(attention.visible(target_.context)) > 1;
    emit(node, is_split ? "" : "_splits", parts);
    emit(node, is_split ? "_merge" : "", attention);
  }

  void split(const Node& node, const Linear& linear) {
    if (!tiles_.is_wide()) return emit(node, "", linear);
    WideLinear wide = {linear.output, linear.input, linear.weight, linear.bias, linear.gated, 1, {}, linear.activation};
    // A gate or an activation needs whole sums, and the final sum is bfloat16.
    if (!linear.gated && linear.activation.is_identity() && graph_[linear.output].type == DType::kBf16)
      wide.splits = choose_splits(node, linear.input.width, linear.output.width);
    if (wide.splits == 1 && !linear.residual) return emit(node, "", wide);
    // Rounding the parts adds as much error as rounding their sum would, and halves what crosses L2.
    wide.output = temporary(node, ".parts", DType::kBf16, {wide.splits, linear.output.width});
    emit(node, "", wide);
    emit(node, "_merge", Combine{linear.output, wide.output, linear.residual});
  }

  void split(const Node& node, const Route& route) {
    const int64_t experts = graph_[route.weight].shape[0].size;
    View scores;
    if (tiles_.is_wide()) {
      const int64_t splits = choose_splits(node, route.input.width, experts);
      scores = temporary(node, ".scores", DType::kF32, {splits, experts});
      emit(node, "", WideLinear{.output = scores, .input = route.input, .weight = route.weight, .splits = splits});
    } else {
      scores = temporary(node, ".scores", DType::kF32, {experts});
      emit(node, "", Linear{scores, route.input, route.weight, route.norm});
    }
    emit(node, "_top", TopK{route.output, scores, route.pinned, route.normalizes});
  }

  void split(const Node& node, const Experts& experts) {
    const Grouping grouping = group(node, experts.routes, experts.count);
    const View hidden = temporary(node, ".hidden", DType::kBf16, {grouping.slots, experts.down.width});
    const View parts = temporary(node, ".parts", DType::kBf16, {grouping.slots, experts.output.width});
    const Expression silu = Expression::call("silu");
    if (tiles_.is_wide()) {
      emit(node, "_gate_up", WideLinear{hidden, experts.input, experts.gate_up, {}, true, 1, grouping, silu});
      emit(node, "_down", WideLinear{.output = parts, .input = hidden, .weight = experts.down, .grouping = grouping});
    } else {
      emit(node, "_gate_up",
           Linear{hidden, experts.input, experts.gate_up, experts.norm, {}, true, {}, grouping, silu});
      emit(node, "_down", Linear{.output = parts, .input = hidden, .weight = experts.down, .grouping = grouping});
    }
    emit(node, "_merge", Combine{experts.output, parts, experts.residual, experts.routes});
  }

  void split(const Node& node, const Collective& whole) {
    const auto& [output, input, kind, ranks, residual] = whole;
    if (kind == Collective::Kind::kAllGather) return emit(node, "", Send{output, input, ranks});
    // In two steps, each rank sends about 2 rows' worth for a token, not one to every rank. That costs a hop.
    const bool in_two_steps =
        kind == Collective::Kind::kAllReduce && input.width % (ranks * kRowAlignment) == 0 &&
        knobs_.choose(node.role + ".steps", {"1", "2"}, ranks > 2 && target_.batch > 64 ? "2" : "1",
                      "2 makes an all-reduce a reduce-scatter and an all-gather") == "2";
    const bool scatters = in_two_steps || kind == Collective::Kind::kReduceScatter;
    const int64_t width = scatters ? input.width / ranks : input.width;
    const View parts = temporary(node, ".parts", DType::kBf16, {ranks, width});
    emit(node, "_send", Send{parts, input, ranks, scatters});
    if (!scatters) return emit(node, "", Combine{output, parts, residual});
    if (!in_two_steps) return emit(node, "", RankSum{output, parts});
    const View share = temporary(node, ".share", DType::kBf16, {width});
    const View gathered = residual || graph_[output].kind == TensorKind::kOutput
                              ? temporary(node, ".gathered", DType::kBf16, {output.width})
                              : output;
    emit(node, "", RankSum{share, parts});
    emit(node, "_gather", Send{gathered, share, ranks});
    if (gathered == output) return;
    emit(node, "_add",
         Elementwise{output, Formula::of(residual ? Expression::call("add") : Expression(), {{gathered}, {residual}},
                                         output.width)});
  }

  void split(const Node& node, const Sample& whole) {
    const int64_t blocks = std::max(target_.workers / target_.batch, 1);
    const int64_t block = round_up(ceil_div(whole.scores.width, blocks), kFragment);
    const int64_t count = ceil_div(whole.scores.width, block);
    const View candidates = temporary(node, ".candidates", DType::kI32, {count, 2});
    const View digests = temporary(node, ".digests", DType::kF32, {count, Sample::digest_words(block)});
    emit(node, "", Sample{candidates, whole.scores, whole.settings, Sample::Stage::kBlocks, block, {}, digests});
    emit(node, "_merge",
         Sample{whole.output, whole.scores, whole.settings, Sample::Stage::kFinal, block, candidates, digests});
  }

 private:
  void emit(const Node& origin, const char* suffix, const Operator& op) {
    graph_.nodes.push_back({origin.scope, origin.role + suffix, op});
  }

  View temporary(const Node& node, const char* suffix, DType type, std::vector<Extent> row) {
    row.insert(row.begin(), Extent(kTokens));
    return graph_.add({node.name() + suffix, TensorKind::kActivation, type, std::move(row)});
  }

  Grouping group(const Node& node, const View& keys, int64_t groups) {
    const int64_t rows = target_.batch * keys.width;
    Grouping grouping = {.keys = keys, .groups = groups, .slots = keys.width, .block_rows = kMaxNarrowBatch};
    if (tiles_.is_wide()) {
      const int64_t usual = std::clamp<int64_t>(std::bit_ceil(static_cast<unsigned>(3 * rows / (2 * groups))), 64, 256);
      grouping.block_rows = std::stoll(knobs_.choose(node.role + ".block", {"64", "128", "256"}, std::to_string(usual),
                                                     "tokens of one expert that a task takes"));
    }
    const int64_t touched = std::min(rows, groups);
    grouping.most_blocks = std::min(touched + (rows - touched) / grouping.block_rows,
                                    groups * ceil_div(target_.batch, grouping.block_rows));
    grouping.table =
        graph_.add({node.name() + ".table", TensorKind::kTable, DType::kI32, {1, grouping.members().offset + rows}});
    emit(node, "_group", Group{grouping.table, grouping});
    return grouping;
  }

  AttentionSplits choose_splits(const Node& node, const Attention& attention) {
    constexpr int64_t kUnsplitBytes = int64_t{96} * 1024;
    const int64_t keys = attention.visible(target_.context);
    const int64_t spare_workers = target_.workers / (target_.batch * attention.kv_heads());
    AttentionSplits splits = {kUnsplitBytes / (4 * attention.head_dim()),
                              std::clamp<int64_t>(spare_workers, 1, AttentionSplits::kMost)};
    const auto usual = static_cast<int>(splits.at(keys));
    const int chosen = knobs_.number(node.role + ".splits", {1, AttentionSplits::kMost, {1, 2, 4, 8, 16}}, usual,
                                     "splits of a context of about the planned length");
    // With counters, idle splits would still cost a hop.
    const bool is_elastic = tiles_.signals == TileTraits::Signals::kUsuallyInData;
    splits.most = std::max<int64_t>(chosen, is_elastic ? splits.at(attention.visible(INT32_MAX)) : 1);
    if (chosen != usual) std::tie(splits.tuned, splits.tuned_keys) = std::pair(chosen, keys);
    return splits;
  }

  void split_by_runs(const Node& node, const Attention& attention) {
    const TokenRuns runs = runs_of(attention);
    const View queries = temporary(node, ".queries", DType::kBf16, {attention.query.width});
    const int64_t split_tokens =
        std::min(runs.shares * std::min<int64_t>(runs.run_tokens, target_.batch),
                 target_.batch * (runs.pinned_splits > 0 ? runs.pinned_splits : AttentionSplits::kMost));
    const View parts = graph_.add({node.name() + ".parts",
                                   TensorKind::kActivation,
                                   DType::kF32,
                                   {split_tokens, attention.heads(), attention.head_dim() + 2}});
    emit(node, "_append", KvAppend{queries, attention});
    emit(node, "",
         ChunkAttention{attention.output, queries, parts, runs.output, runs.arrivals, runs.shares, attention});
  }

  /// Layers share one list.
  TokenRuns runs_of(const Attention& attention) {
    // Every warp holds whole tokens' heads in its 16 rows.
    const int64_t run_tokens = kConsumerWarps * (16 / attention.group());
    const int64_t pinned = attention.splits.tuned;
    const auto [known, is_new] = runs_.try_emplace({run_tokens, attention.window, pinned});
    if (!is_new) return known->second;
    const int64_t shares =
        std::max({target_.workers / attention.kv_heads(), pinned * target_.sequence_count(), int64_t{1}});
    const Node node = {"", runs_.size() == 1 ? "token_runs" : "token_runs_" + std::to_string(runs_.size())};
    known->second = {
        graph_.add({node.name(), TensorKind::kTable, DType::kI32, {1, 4 * (target_.batch + shares)}}),
        graph_.add({node.name() + ".arrivals", TensorKind::kTable, DType::kI32, {1, shares * attention.kv_heads()}}),
        attention.sequences,
        attention.positions,
        run_tokens,
        attention.kv_heads(),
        attention.window,
        shares,
        pinned};
    emit(node, "", known->second);
    return known->second;
  }

  int64_t choose_splits(const Node& node, int64_t inputs, int64_t outputs) {
    const int64_t units = ceil_div(inputs, WideLinear::kSplitUnit);
    const int64_t tasks =
        ceil_div(outputs, kConsumerWarps * kFragment) * ceil_div(target_.batch, WideLinear::block_tokens(target_));
    const auto usual = static_cast<int>(std::min(target_.workers / tasks, inputs / (2 * WideLinear::kSplitUnit)));
    const int wanted =
        knobs_.number(node.role + ".splits", {1, 16, {1, 2, 3, 4, 8}}, usual, "the matmul's split-K factor");
    return ceil_div(units, ceil_div(units, wanted));
  }

  Graph& graph_;
  const Target& target_;
  TileTraits tiles_;
  KnobReader& knobs_;
  std::map<std::array<int64_t, 3>, TokenRuns> runs_;
};

}  // namespace

Graph split_reductions(Graph graph, const Target& target, const TileTraits& tiles, KnobReader& knobs) {
  Splitter splitter(graph, target, tiles, knobs);
  for (const Node& node : std::exchange(graph.nodes, {})) {
    std::visit([&](const auto& op) { splitter.split(node, op); }, node.op);
  }
  return graph;
}

}  // namespace megaloom
