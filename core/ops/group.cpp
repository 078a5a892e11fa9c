#include "core/ops/group.h"

#include <fmt/format.h>

#include <cmath>

namespace megaloom {

std::string Group::attributes() const {
  return fmt::format("groups={} block={} most_blocks={}", grouping.groups, grouping.block_rows, grouping.most_blocks);
}

// Every task counts all keys, and then places those of its own tokens.
TaskGrid Group::tile(const TileContext& context) const {
  constexpr int64_t kTaskRows = 1024;
  const int64_t tasks =
      std::min<int64_t>(ceil_div(context.target.batch * grouping.slots, kTaskRows), context.target.workers);
  return {.shape = {tasks},
          .accesses = {{AccessMode::kRead, grouping.keys.tensor, Region(3)},
                       {AccessMode::kScatter, output.tensor, Region(2)}},
          .tile = {kName,
                   {{"kGroups", grouping.groups}, {"kSlots", grouping.slots}, {"kBlockRows", grouping.block_rows}},
                   scratch_bytes(grouping)},
          .arguments = {tasks, grouping.most_blocks},
          .polls = false,
          .grouping = grouping,
          .group_use = GroupUse::kMakes};
}

int64_t strips_of_a_group(const TileContext& context, int64_t group_rows, int64_t touched, TaskSize size) {
  // With one token the blocks are known; otherwise small tasks even out however many there are.
  const int waves =
      context.knobs.number(context.role + ".waves", {1, 16, {1, 2, 4, 8, 12}},
                           context.target.batch == 1 ? 1 : size.waves, "tasks per SM, under uniform routing");
  const int64_t parts = std::max<int64_t>(int64_t{context.target.workers} * waves / touched, 1);
  return round_up(ceil_div(group_rows / kFragment, parts), size.unit);
}

TaskGrid grouped_product(const TileContext& context, const Grouping& grouping, const View& output, const View& input,
                         const View& weight, TaskSize size) {
  const Target& target = context.target;
  const int64_t group_rows = context.tensors[weight.tensor].shape[0].size / grouping.groups;
  const auto groups = static_cast<double>(grouping.groups);
  const int64_t touched =
      std::llround(groups * (1 - std::pow(1 - static_cast<double>(grouping.slots) / groups, target.batch)));
  const int64_t task_strips = strips_of_a_group(context, group_rows, touched, size);
  const bool per_slot = context.tensors[input.tensor].shape.size() > 2;
  return {.shape = {grouping.most_blocks, ceil_div(group_rows, task_strips * kFragment)},
          .accesses = {{AccessMode::kStream, weight.tensor, {{1, 0, task_strips * kFragment, group_rows}, Span::all()}},
                       per_slot ? Access{AccessMode::kGather, input.tensor, Region(3)}
                                : Access{AccessMode::kRead, input.tensor, {Span::all(), Span::of(input)}},
                       {AccessMode::kScatter, output.tensor, Region(3)}},
          .arguments = {task_strips, round_up(input.width, kRowAlignment)},
          .varies = true,
          .grouping = grouping,
          .group_use = GroupUse::kBlocks};
}

}  // namespace megaloom
