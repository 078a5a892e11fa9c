#include "core/ops/chunk_attention.h"

#include "core/ops/wide_linear.h"

namespace megaloom {

TaskGrid TokenRuns::tile(const TileContext& context) const {
  const int64_t most_tokens = round_up(context.target.batch, kUsualStepTokens);
  return {.shape = {1},
          .accesses = {{AccessMode::kRead, sequences.tensor, {Span::all()}},
                       {AccessMode::kRead, positions.tensor, {Span::all()}},
                       {AccessMode::kWrite, output.tensor, Region(2)},
                       {AccessMode::kWrite, arrivals.tensor, Region(2)}},
          .tile = {kName,
                   {{"kMostTokens", most_tokens},
                    {"kRunTokens", run_tokens},
                    {"kTasks", int64_t{context.target.workers}},
                    {"kKvHeads", kv_heads},
                    {"kWindow", window},
                    {"kLeastKeys", 2 * AttentionSplits::kSplitKeys},
                    {"kMostSplits", AttentionSplits::kMost}},
                   22 * most_tokens + 8},
          .operands = {output, arrivals},
          .arguments = {shares, pinned_splits}};
}

TaskGrid KvAppend::tile(const TileContext& context) const {
  const Region new_row = {Span::along(0), Span::all(), Span::all(), Span::all()};
  std::vector<Access> accesses = attention.prologue_accesses();
  const Tensor& source = context.tensors[attention.query.tensor];
  const bool has_parts = source.shape.size() > 2;
  for (const View& heads : {attention.query, attention.key, attention.value}) {
    accesses.push_back(
        {AccessMode::kRead, heads.tensor,
         has_parts ? Region{Span::along(0), Span::all(), Span::of(heads)} : Region{Span::along(0), Span::of(heads)}});
  }
  std::vector<Tile::Constant> constants = attention.constants(context);
  constants.insert(constants.end(), {{"kTeams", context.teams(4)},
                                     {"kParts", has_parts ? source.shape[1].size : 1},
                                     {"kPartBytes", has_parts ? source.row_bytes() / source.shape[1].size : 0}});
  accesses.push_back({AccessMode::kAppend, attention.key_cache.tensor, new_row});
  accesses.push_back({AccessMode::kAppend, attention.value_cache.tensor, new_row});
  accesses.push_back({AccessMode::kWrite, output.tensor, {Span::along(0), Span::all()}});
  return {.shape = {Extent(kTokens)},
          .accesses = accesses,
          .tile = {kName, constants},
          .operands = attention.operands(output),
          .strided = attention.key_cache,
          .polls = false};
}

// Which task gets which tokens depends on the sequences' lengths, so as far as regions can say, each reads everything.
TaskGrid ChunkAttention::tile(const TileContext& context) const {
  const Target& target = context.target;
  const int64_t tasks =
      std::min<int64_t>(target.workers, std::max<int64_t>(target.batch, shares) * attention.kv_heads());
  const int64_t live_bytes = target.sequence_count() * attention.visible(target.context) * 2 *
                             context.tensors[attention.key_cache.tensor].row_bytes();
  const int64_t warp_tokens = attention.warp_tokens(target.arch);
  const int64_t rows = warp_tokens * attention.group();
  std::vector<Access> accesses = {
      {AccessMode::kScatter, output.tensor, Region(context.tensors[output.tensor].shape.size())},
      {AccessMode::kScatter, parts.tensor, Region(3)}};
  for (const View& whole :
       {query, runs, arrivals, attention.key_cache, attention.value_cache, attention.options.sinks, attention.gate}) {
    if (whole)
      accesses.push_back({AccessMode::kRead, whole.tensor, Region(context.tensors[whole.tensor].shape.size())});
  }
  const std::vector<View> operands =
      attention.with_options({output, query, runs, attention.key_cache, attention.value_cache, parts, arrivals});
  std::vector<Tile::Constant> constants = attention.constants(context);
  // Long runs come in stages of keys or of values, which take what scratch the matmuls have anyway.
  const int64_t stage_keys = target.arch.has_wgmma ? 128 : 32;
  const int64_t stage_bytes = 2 * stage_keys * round_up(attention.head_dim(), 64);
  const int64_t matmul_bytes = (target.arch.is_small() ? 3 : 4) * WideLinear::block_tokens(target) * 128;
  const bool is_wide = attention.has_wide_runs(target);
  const int64_t parked = is_wide && !target.arch.trades_registers ? ceil_div(attention.head_dim(), 16) * 3 / 4 : 0;
  const int64_t parked_bytes = parked * 16 * 32 * kConsumerWarps;
  const int64_t stages = is_wide ? std::clamp<int64_t>((matmul_bytes - parked_bytes) / stage_bytes, 2, 4) : 0;
  const int64_t slices = attention.run_slices(target.arch);
  constants.insert(constants.end(), {{"kStages", stages},
                                     {"kStageKeys", stage_keys},
                                     {"kParkedFragments", parked},
                                     {"kWarpTokens", warp_tokens},
                                     {"kSlices", slices}});
  return {.shape = {tasks},
          .accesses = accesses,
          .tile = {.name = kName,
                   .constants = constants,
                   .scratch_bytes = std::max(kConsumerWarps / slices * rows * (attention.head_dim() + 2) * 4,
                                             1024 + stages * stage_bytes + parked_bytes),
                   .page_bytes = attention.least_page_bytes()},
          .operands = operands,
          .strided = attention.key_cache,
          .arguments = {shares, tasks},
          .polls = false,
          .late_stream_bytes = live_bytes / tasks,
          .varies = true};
}

}  // namespace megaloom
