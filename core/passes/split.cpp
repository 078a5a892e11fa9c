#include "core/passes/split.h"

#include <bit>
#include <utility>

#include "core/ops/token_blocks.h"

namespace megaloom {
namespace {

constexpr int kMostSplits = 16;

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
    if (tiles_.is_wide()) return split_by_runs(node, attention);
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
    if (!tiles_.is_wide()) return split_narrow(node, linear);
    WideLinear wide = {linear.output, linear.input, linear.weight, linear.bias, linear.gated, 1, {}, linear.activation};
    // A gate or an activation needs whole sums, and the final sum is bfloat16.
    choose_shape(node, wide,
                 !linear.gated && linear.activation.is_scaling() && graph_[linear.output].type == DType::kBf16);
    if (wide.splits == 1) {
      wide.residual = linear.residual;
      return emit(node, "", wide);
    }
    // Rounding the parts adds as much error as rounding their sum would, and halves what crosses L2.
    wide.output = temporary(node, ".parts", DType::kBf16, {wide.splits, linear.output.width});
    emit(node, "", wide);
    emit(node, "_merge", Combine{linear.output, wide.output, linear.residual});
  }

  void split(const Node& node, const Route& route) {
    const int64_t experts = graph_[route.weight].shape[0].size;
    View scores;
    if (tiles_.is_wide()) {
      WideLinear wide = {.input = route.input, .weight = route.weight};
      choose_shape(node, wide, true);
      wide.output = scores = temporary(node, ".scores", DType::kF32, {wide.splits, experts});
      emit(node, "", wide);
    } else {
      scores = temporary(node, ".scores", DType::kF32, {experts});
      emit(node, "", Linear{scores, route.input, route.weight, route.norm});
    }
    emit(node, "_top", TopK{route.output, scores, route.pinned, route.rule});
  }

  void split(const Node& node, const Experts& experts) {
    const Grouping grouping = group(node, experts.routes, experts.count);
    const View hidden = temporary(node, ".hidden", DType::kBf16, {grouping.slots, experts.down.width});
    const View parts = temporary(node, ".parts", DType::kBf16, {grouping.slots, experts.output.width});
    if (tiles_.is_wide()) {
      emit(node, "_gate_up",
           WideLinear{hidden, experts.input, experts.gate_up, experts.gate_up_bias, true, 1, grouping,
                      experts.activation, grouping.block_rows});
      emit(node, "_down",
           WideLinear{.output = parts,
                      .input = hidden,
                      .weight = experts.down,
                      .bias = experts.down_bias,
                      .grouping = grouping,
                      .tokens = grouping.block_rows});
    } else {
      emit(node, "_gate_up",
           Linear{hidden,
                  experts.input,
                  experts.gate_up,
                  experts.norm,
                  experts.gate_up_bias,
                  true,
                  {},
                  grouping,
                  experts.activation});
      emit(node, "_down",
           Linear{.output = parts,
                  .input = hidden,
                  .weight = experts.down,
                  .bias = experts.down_bias,
                  .grouping = grouping});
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

  /// Every task reads all tokens' inputs. Where those are long, a hop for the merge costs less than reading them whole.
  void split_narrow(const Node& node, const Linear& whole) {
    const int64_t inputs = whole.input.width;
    Linear part = whole;
    part.residual = {};
    if (target_.batch <= 2 || !part.is_plain() || graph_[whole.output].type != DType::kBf16)
      return emit(node, "", whole);
    const int64_t tokens = choose_block_tokens(node.role, graph_.tensors, whole.weight, target_, knobs_);
    const int64_t held = Linear::held_columns(tokens);
    const auto even = [=](int64_t splits) {
      while (splits > 1 && splits <= kMostSplits && inputs % (splits * abi::kSlabColumns) != 0) ++splits;
      return splits <= kMostSplits ? static_cast<int>(splits) : 1;
    };
    const int usual =
        tokens > (graph_[whole.weight].format.bits() == 4 ? 4 : kMmaTokens) ? even(ceil_div(inputs, held)) : 1;
    part.splits = even(
        knobs_.number(node.role + ".splits", {1, kMostSplits, {1, 2, 3, 4, 8}}, usual, "the matmul's split-K factor"));
    if (part.splits == 1) return emit(node, "", whole);
    part.output = temporary(node, ".parts", DType::kBf16, {part.splits, whole.output.width});
    emit(node, "", part);
    emit(node, "_merge", Combine{whole.output, part.output, whole.residual});
  }

  Grouping group(const Node& node, const View& keys, int64_t groups) {
    const int64_t rows = target_.batch * keys.width;
    Grouping grouping = {.keys = keys, .groups = groups, .slots = keys.width, .block_rows = kMmaTokens};
    if (tiles_.is_wide()) {
      const int64_t most = WideLinear::most_tokens(target_.arch);
      const int64_t usual =
          std::clamp<int64_t>(std::bit_ceil(static_cast<unsigned>(3 * rows / (2 * groups))), 64, most);
      std::vector<std::string> choices;
      for (int64_t choice = 64; choice <= most; choice *= 2) choices.push_back(std::to_string(choice));
      grouping.block_rows = std::stoll(knobs_.choose(node.role + ".block", choices, std::to_string(usual),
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
    const int64_t tasks = target_.batch * attention.kv_heads();
    AttentionSplits splits = {kUnsplitBytes / (4 * attention.head_dim()),
                              std::clamp<int64_t>(target_.workers / tasks, 1, AttentionSplits::kMost)};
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
    const int64_t run_tokens = attention.run_tokens(target_);
    const int64_t pinned = attention.splits.tuned;
    const auto [known, is_new] = runs_.try_emplace({run_tokens, attention.kv_heads(), attention.window, pinned});
    if (!is_new) return known->second;
    const int64_t shares =
        std::max({target_.workers / attention.kv_heads(), pinned * target_.sequence_count(), int64_t{1}});
    const Node node = {"", runs_.size() == 1 ? "token_runs" : "token_runs_" + std::to_string(runs_.size())};
    known->second = {graph_.add({node.name(), TensorKind::kTable, DType::kI32, {1, 4 * (target_.batch + shares)}}),
                     graph_.add({node.name() + ".arrivals",
                                 TensorKind::kTable,
                                 DType::kI32,
                                 {1, (target_.batch + shares) * attention.kv_heads()}}),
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

  /// The largest block of tokens that still keeps the SMs busy, and then as many splits as there are SMs left for.
  void choose_shape(const Node& node, WideLinear& linear, bool may_split) {
    const int64_t inputs = linear.input.width;
    const int64_t passes = ceil_div(graph_[linear.weight].shape[0].size, kConsumerWarps * kFragment);
    const auto splits_for = [&](int64_t tokens, int64_t least_columns) {
      const int64_t spare = target_.workers / (passes * ceil_div(target_.batch, tokens));
      return may_split ? std::clamp<int64_t>(std::min(spare, inputs / least_columns), 1, kMostSplits) : 1;
    };
    const auto busy_share = [&](int64_t tokens, int64_t least_columns) {
      const int64_t tasks = passes * ceil_div(target_.batch, tokens) * splits_for(tokens, least_columns);
      return static_cast<double>(tasks) / static_cast<double>(round_up(tasks, target_.workers));
    };
    int64_t tokens = WideLinear::block_tokens(target_);
    std::vector<std::string> choices;
    for (int64_t choice = tokens; choice >= 64; choice /= 2) choices.push_back(std::to_string(choice));
    // The partial sums of 256 tokens are worth their trips through L2 only after a long row. Quantized weights are
    // widened once for each block, so they gain from a large one sooner.
    const bool is_quantized = graph_[linear.weight].format.is_quantized();
    if (tokens == 256 && (is_quantized ? busy_share(256, 2048) < 0.7 : busy_share(256, 4096) < 0.85)) tokens = 128;
    if (tokens == 128 && target_.batch > 128 && passes == 1) tokens = 64;
    linear.tokens =
        std::stoll(knobs_.choose(node.role + ".tokens", choices, std::to_string(tokens), "tokens of a task"));
    if (!may_split) return;
    const int64_t units = ceil_div(inputs, WideLinear::kSplitUnit);
    const int wanted = knobs_.number(node.role + ".splits", {1, kMostSplits, {1, 2, 3, 4, 8}},
                                     static_cast<int>(splits_for(linear.tokens, 2 * WideLinear::kSplitUnit)),
                                     "the matmul's split-K factor");
    linear.splits = ceil_div(units, ceil_div(units, wanted));
  }

  Graph& graph_;
  const Target& target_;
  TileTraits tiles_;
  KnobReader& knobs_;
  std::map<std::array<int64_t, 4>, TokenRuns> runs_;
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
