#include "core/ops/chunk_attention.h"

namespace megaloom {

TaskGrid TokenRuns::tile(const TileContext& /*context*/) const {
  return {.shape = {1},
          .accesses = {{AccessMode::kRead, sequences.tensor, {Span::all()}},
                       {AccessMode::kRead, positions.tensor, {Span::all()}},
                       {AccessMode::kWrite, output.tensor, {Span::all(), Span::all()}}},
          .tile = {kName,
                   {{"kMostTokens", int64_t{kMaxStepTokens}}, {"kRunTokens", run_tokens}},
                   int64_t{12} * kMaxStepTokens},
          .operands = {output, sequences, positions}};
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
  constants.insert(constants.end(), {{"kParts", has_parts ? source.shape[1].size : 1},
                                     {"kPartBytes", has_parts ? source.row_bytes() / source.shape[1].size : 0}});
  accesses.push_back({AccessMode::kAppend, attention.key_cache.tensor, new_row});
  accesses.push_back({AccessMode::kAppend, attention.value_cache.tensor, new_row});
  accesses.push_back({AccessMode::kWrite, output.tensor, {Span::along(0), Span::all()}});
  return {.shape = {Extent(kTokens)},
          .accesses = accesses,
          .tile = {kName, constants},
          .operands = attention.operands(output),
          .polls = false};
}

// Which task gets which tokens depends on the sequences' lengths, so as far as regions can say, each reads everything.
TaskGrid ChunkAttention::tile(const TileContext& context) const {
  const Target& target = context.target;
  const int64_t tasks = std::min<int64_t>(target.workers, target.batch * attention.kv_heads() * attention.splits);
  const int64_t live_bytes = target.sequence_count() * attention.visible(target.context) * attention.key.width * 4;
  const int64_t rows = 16 / attention.group() * attention.group();
  std::vector<Access> accesses = {
      {AccessMode::kScatter, output.tensor, Region(context.tensors[output.tensor].shape.size())}};
  for (const View& whole : {query, runs, attention.key_cache, attention.value_cache}) {
    accesses.push_back({AccessMode::kRead, whole.tensor, Region(context.tensors[whole.tensor].shape.size())});
  }
  return {.shape = {tasks},
          .accesses = accesses,
          .tile = {kName, attention.constants(context), kConsumerWarps * rows * (attention.head_dim() + 2) * 4},
          .operands = {output, query, runs, attention.key_cache, attention.value_cache},
          .arguments = {attention.splits, tasks},
          .polls = false,
          .late_stream_bytes = live_bytes / tasks,
          .varies = true};
}

}  // namespace megaloom
