#include "runtime/kernel/alarms.h"

namespace megaloom::runtime {

std::string describe_hang(const Manifest& manifest, const abi::Stall& stall) {
  if (stall.kind == abi::kNoStall) return "the kernel hung between two steps of the serving loop";
  if (stall.kind == abi::kRankStall) return concat("the kernel hung: rank ", stall.subject, " never began the step");
  if (stall.kind == abi::kQueueStall) {
    return concat("the kernel hung: SM ", stall.sm, " waited for task ", stall.expected, " of ",
                  manifest.counters.at(stall.subject), ", which was never pushed");
  }
  const Manifest::Operator& op = manifest.operators.at(stall.task.op);
  std::string text = concat("the kernel hung: on SM ", stall.sm, ", task ", op.name);
  for (int axis = 0; axis < op.rank; ++axis) text += concat(axis == 0 ? "(" : ",", stall.task.at[axis]);
  if (stall.kind == abi::kPayloadStall) {
    return concat(text, ") waited for in-data event ", manifest.tensors.at(op.operands.at(stall.subject).tensor).name,
                  ", whose payload never came");
  }
  return concat(text, ") waited for event ", manifest.counters.at(stall.subject), ", which expected ", stall.expected,
                " notifications and got ", stall.actual);
}

std::string describe_bad_row(const abi::Alarms& alarms, const abi::LaunchArgs& args) {
  const auto outside = [&](const char* subject, const char* range, abi::u32 end) {
    return concat("row ", alarms.bad_row, " of a step has ", subject, " ", alarms.bad_value, ", and ", range,
                  " has 0 to ", end - 1, "; that row's results are void");
  };
  switch (alarms.bad_subject) {
    case abi::Alarms::kPosition: return outside("position", "a sequence", args.rows.context);
    case abi::Alarms::kSequence: return outside("sequence id", "the page table", args.rows.sequence_count);
    case abi::Alarms::kPage: return outside("page", "the KV cache", args.cache.pages);
    default:
      if (args.rows.vocabulary > 0) return outside("token id", "the vocabulary", args.rows.vocabulary);
      return concat("row ", alarms.bad_row, " of a step has the index ", alarms.bad_value,
                    ", which is outside the table that it gathers from; that row's results are void");
  }
}

}  // namespace megaloom::runtime
