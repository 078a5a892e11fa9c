#pragma once

// A caller's rows and page table lie in device memory, where the host cannot check them. So tiles treat a row that is
// out of range as padding, and the kernel reports it.

#include "codegen/device/runtime/math.cuh"

namespace megaloom::device {

constexpr int kPadding = -1;

/// Where a row's token stands.
struct alignas(8) Place {
  [[nodiscard]] MEGALOOM_DEVICE bool follows(Place other) const {
    return other.position != kPadding && position == other.position + 1 && sequence == other.sequence;
  }

  int position;  ///< kPadding for a row that attends to nothing and appends nothing
  int sequence;
};

MEGALOOM_DEVICE Place read_place(const StepRows& rows, int row) {
  const u32 token = rows.token_ids[row];
  const u32 position = rows.positions[row];
  const u32 sequence = rows.sequences[row];
  // A head may read tokens that it cannot draw.
  const bool is_valid =
      (kMakesDrafts || token < rows.vocabulary) && position < rows.context && sequence < rows.sequence_count;
  return {is_valid ? static_cast<int>(position) : kPadding, is_valid ? static_cast<int>(sequence) : 0};
}

MEGALOOM_DEVICE bool is_unwanted(const LaunchArgs& args, const Sampling& row) {
  return (args.serving != nullptr || args.skips_rows) && row.follower == Sampling::kUnwanted;
}

MEGALOOM_DEVICE void report_bad_row(Alarms& alarms, Alarms::Subject subject, int row, int value) {
  if (compare_and_swap(&alarms.bad_subject, Alarms::kNothing, subject) != Alarms::kNothing) return;
  alarms.bad_row = row;
  alarms.bad_value = value;
}

/// By `threads` threads. The embedding reports token ids.
MEGALOOM_DEVICE void check_row(const LaunchArgs& args, int row, int threads) {
  const int position = args.rows.positions[row];
  const int sequence = args.rows.sequences[row];
  if (position == kPadding) return;
  if (static_cast<u32>(position) >= args.rows.context)
    return report_bad_row(*args.alarms, Alarms::kPosition, row, position);
  if (static_cast<u32>(sequence) >= args.rows.sequence_count)
    return report_bad_row(*args.alarms, Alarms::kSequence, row, sequence);
  const int first = args.rows.window == 0 ? 0 : greatest(position + 1 - args.rows.window, 0) / args.cache.page_tokens;
  MEGALOOM_NO_UNROLL
  for (int index = first + thread_index(); index <= position / args.cache.page_tokens; index += threads) {
    const int page = args.cache.table[sequence * args.cache.table_stride + index];
    if (static_cast<u32>(page) >= args.cache.pages) report_bad_row(*args.alarms, Alarms::kPage, row, page);
  }
}

}  // namespace megaloom::device
