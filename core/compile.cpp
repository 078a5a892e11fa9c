#include "core/compile.h"

#include <utility>

#include "core/ir/print.h"
#include "core/ops/token_blocks.h"
#include "core/passes/derive_events.h"
#include "core/passes/fuse.h"
#include "core/passes/fuse_events.h"
#include "core/passes/fuse_merges.h"
#include "core/passes/fuse_sums.h"
#include "core/passes/linearize.h"
#include "core/passes/pack_weights.h"
#include "core/passes/plan_memory.h"
#include "core/passes/schedule.h"
#include "core/passes/shard.h"
#include "core/passes/skip_unwanted_logits.h"
#include "core/passes/split.h"
#include "core/passes/split_stateful.h"
#include "core/passes/tile.h"
#include "core/support/error.h"
#include "core/verify/verify.h"

namespace megaloom {
namespace {

LaunchMode choose_mode(const Ranks& ranks, KnobReader& knobs) {
  std::vector<std::string> choices = {"megakernel", "barriers", "graph"};
  if (ranks.count() > 1) choices.pop_back();  // a kernel's end orders nothing on another rank
  const std::string mode = knobs.choose("launch", choices, "megakernel", "the megakernel, or a baseline");
  if (mode == "megakernel") return LaunchMode::kMegakernel;
  return mode == "barriers" ? LaunchMode::kBarriers : LaunchMode::kGraph;
}

/// Past one mma's tokens, those tiles win only while a layer's input fits in registers. They also read a sequence's
/// cache once for each of its tokens, an expert once for every 8, and a weight once for every 32.
bool favours_mma(const Graph& graph, const Target& target) {
  if (target.batch <= kMmaTokens) return true;
  if (!graph.routers.empty() || (graph.has_cache() && target.batch > kMmaTokens * target.sequence_count()))
    return false;
  if (target.batch > kMaxNarrowBatch) {
    constexpr int64_t kMostBytes = int64_t{96} * 1024;
    return graph.holds<Linear>() && std::ranges::all_of(graph.nodes, [&](const Node& node) {
             const auto* linear = std::get_if<Linear>(&node.op);
             return linear == nullptr || bytes_per_worker(graph[linear->weight], kMaxNarrowBatch, target) <= kMostBytes;
           });
  }
  const auto first =
      std::ranges::find_if(graph.nodes, [](const Node& node) { return std::holds_alternative<Linear>(node.op); });
  return first == graph.nodes.end() || std::get<Linear>(first->op).input.width <= Linear::held_columns(target.batch);
}

TileTraits choose_tiles(const Graph& graph, const Target& target, const Ranks& ranks, LaunchMode mode,
                        KnobReader& knobs) {
  using enum TileTraits::Signals;
  std::vector<std::string> choices = {"mma", "wgmma"};
  const bool takes_blocks = !graph.has_cache() && graph.routers.empty() && ranks.count() == 1;
  const int most = takes_blocks ? kMaxTokensInBlocks : kMaxNarrowBatch;
  // Past one mma's tokens, their inputs need the loader's registers.
  if (target.batch > (target.arch.trades_registers ? most : kMmaTokens)) choices = {"wgmma"};
  const std::string usual = favours_mma(graph, target) ? choices.front() : choices.back();
  // Some wgmma tiles cannot poll, and with many tokens polling would cost more than it saves.
  if (knobs.choose("tiles", choices, usual, "the tensor-core instruction of the matmuls") == "wgmma")
    return {.instruction = TileTraits::Instruction::kWgmma, .takes_chunks = true};
  TileTraits narrow = {.takes_chunks = target.has_prompts(), .fuses_row_norms = true, .fuses_groupings = true};
  if (mode == LaunchMode::kMegakernel) {
    const std::string signal = knobs.choose("signal", {"data", "counter"}, "data", "default of every ROLE.signal");
    narrow.signals = signal == "data" ? kUsuallyInData : kUsuallyCounters;
  }
  return narrow;
}

int choose_transfer_workers(const Plan& plan, KnobReader& knobs) {
  const int workers = plan.target.workers;
  if (plan.ranks.count() == 1 || plan.mode != LaunchMode::kMegakernel || !plan.tiles.is_wide()) return 0;
  // They pay only where there are links, and a product long enough to hide them behind. More ranks make it shorter,
  // with as many bytes to send. On up to 4 GPUs, the matmul is predicted to lose more than that hides.
  const int usual = plan.target.batch > kUsualStepTokens && plan.ranks.gpus() > 4
                        ? std::max(workers * plan.ranks.count() / 88, 1)
                        : 0;
  return knobs.number("transfer_workers", {0, workers / 2, {0, workers / 32, workers / 16, workers / 8, workers / 4}},
                      usual, "SMs of a rank that only send");
}

void check_limits(const Graph& graph, const Target& target) {
  const int most_sequences = graph.most_sequences();
  if (target.sequence_count() < 1 || target.sequence_count() > most_sequences) {
    throw InputError("a batch of {} is not supported; choose 1 to {}", target.sequence_count(), most_sequences);
  }
  if (const int most = std::max(kMaxStepTokens, most_sequences); target.batch > most) {
    throw InputError("a step of {} tokens is not supported; choose at most {}", target.batch, most);
  }
}

std::map<TensorId, std::vector<int>> keys_for(const Graph& graph, const Target& target) {
  std::map<TensorId, std::vector<int>> keys;
  for (int token = 0; token < target.batch; ++token) {
    const std::vector<int> route = target.routing.route(graph.routers, token);
    auto next = route.begin();
    for (const Router& router : graph.routers) {
      std::copy_n(next, router.top_k, std::back_inserter(keys[router.chosen.tensor]));
      next += router.top_k;
    }
  }
  return keys;
}

}  // namespace

Plan compile(const Graph& graph, const Knobs& pinned, const Target& target, const StageDump& dump) {
  check_limits(graph, target);
  KnobReader knobs(pinned);
  const Ranks ranks = choose_ranks(target, knobs);
  const LaunchMode mode = choose_mode(ranks, knobs);
  Plan plan{.target = target,
            .mode = mode,
            .tiles = choose_tiles(graph, target, ranks, mode, knobs),
            .ranks = ranks,
            .keys = keys_for(graph, target)};
  plan.target.workers /= ranks.per_device();  // the passes see one rank's SMs
  plan.transfer_workers = choose_transfer_workers(plan, knobs);
  plan.target.workers -= plan.transfer_workers;
  const auto show = [&dump](const char* stage, auto print, const auto& subject) {
    if (dump) dump(stage, print(subject));
  };

  show("graph", print_graph, graph);
  plan.graph = shard(graph, ranks.count());
  show("sharded", print_graph, plan.graph);
  plan.graph = fuse(std::move(plan.graph), plan.target, plan.tiles, knobs);
  plan.graph = pack_weights(std::move(plan.graph), knobs);
  show("fused", print_graph, plan.graph);
  plan.graph = split_stateful(std::move(plan.graph), plan.target, plan.tiles, knobs);
  plan.graph = split_reductions(std::move(plan.graph), plan.target, plan.tiles, knobs);
  plan.graph = fuse_sums(std::move(plan.graph), knobs);
  plan.graph = fuse_merges(std::move(plan.graph), plan.target, plan.tiles, knobs);
  if (plan.tiles.is_wide() && target.has_prompts() && !target.checks_drafts())
    plan.graph = skip_unwanted_logits(std::move(plan.graph), target);
  show("split", print_graph, plan.graph);
  tile(plan, knobs);
  show("tiled", print_grids, plan);
  plan.event_tensors = plan.mode == LaunchMode::kMegakernel ? derive_events(plan, knobs) : barriers_between(plan.grids);
  show("events", print_event_tensors, plan);
  fuse_events(plan, knobs);
  show("fused-events", print_event_tensors, plan);
  linearize(plan);
  show("linearized", print_tasks, plan);
  schedule(plan, knobs);
  show("scheduled", print_queues, plan);
  plan.memory = plan_memory(plan);
  show("memory", print_memory, plan);

  plan.target = target;
  plan.knobs = std::move(knobs).finish();
  if (const auto flaw = find_flaw(plan)) throw Bug("the verifier rejects this plan: {}", *flaw);
  return plan;
}

Plan compile_leniently(const Graph& graph, const Knobs& pinned, const Target& target, const Knobs& fallbacks) {
  std::vector<std::pair<std::string, std::string>> wishes(pinned.begin(), pinned.end());
  std::ranges::copy_if(fallbacks, std::back_inserter(wishes),
                       [&](const auto& knob) { return !pinned.contains(knob.first); });
  Knobs taken = resident_knobs({wishes.begin(), wishes.end()});
  Plan plan = compile(graph, taken, target);
  // One pin may bring another's knob into being, so they go round until none is added.
  for (std::size_t before = ~std::size_t{0}; std::exchange(before, taken.size()) != taken.size();) {
    for (const auto& pin : wishes) {
      const auto knob = std::ranges::find(plan.knobs, pin.first, &Knob::name);
      Knobs more = taken;
      if (knob == plan.knobs.end() || knob->value == pin.second || !more.insert(pin).second) continue;
      try {
        plan = compile(graph, more, target);
        taken = more;
      } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): a value that this plan cannot take
      }
    }
  }
  return plan;
}

}  // namespace megaloom
