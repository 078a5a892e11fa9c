#include "runtime/kernel/team.h"

#include <algorithm>
#include <tuple>

#include "manifest/error.h"

namespace megaloom::runtime {
namespace {

/// Tasks are numbered in dependency order, so the first that stalled held up the others.
auto order_of(const abi::Stall& stall) {
  return std::tuple(stall.kind == abi::kNoStall, stall.kind == abi::kQueueStall, stall.kind != abi::kRankStall,
                    stall.task.id);
}

/// Names the SM, the task and the event.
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

}  // namespace

Team::Team(std::vector<Launcher*> ranks) : ranks_(std::move(ranks)) {
  if (ranks_.size() == 1) return;
  if (manifest().shares_gpu()) {
    KernelCall whole = ranks_.front()->call_of(manifest().launches.front(), nullptr);
    whole.blocks *= static_cast<int>(ranks_.size());
    ranks_.front()->module_.prepare(whole);
  }
  std::vector<abi::Peer> peers;
  for (Launcher* own : ranks_) {
    own->args_.rank = static_cast<int>(peers.size());
    peers.push_back({own->args_.counters, own->steps_.as<abi::u32>()});
  }
  for (Launcher* own : ranks_) {
    own->device_.upload(own->operators_.address(), own->bind_operators(ranks_));
    own->device_.upload(own->peers_.address(), std::as_bytes(std::span(peers)));
    own->device_.synchronize();  // or its clearing could erase a faster rank's first signal
  }
}

void Team::enqueue(int tokens, int sequence_tokens) {
  if (ranks_.size() == 1) return ranks_.front()->enqueue(tokens, sequence_tokens);
  enqueue_directly(tokens, sequence_tokens);
}

void Team::enqueue_directly(int tokens, int sequence_tokens, std::span<const abi::Serving* const> servings) {
  if (ranks_.size() > 1) return launch(tokens, sequence_tokens, static_cast<int>(ranks_.size()), servings);
  ranks_.front()->enqueue_directly(tokens, sequence_tokens, servings.empty() ? nullptr : servings.front());
}

void Team::launch(int tokens, int sequence_tokens, int ranks, std::span<const abi::Serving* const> servings) {
  // Two launches on one GPU need not run together, so its ranks are one.
  const int together = manifest().shares_gpu() ? ranks : 1;
  for (int first = 0; first < ranks; first += together) {
    abi::RankArgs args{};
    for (int index = 0; index < together; ++index) {
      const Launcher& own = *ranks_[first + index];
      args.of_rank[index] =
          own.step_args(tokens, sequence_tokens, servings.empty() ? nullptr : servings[first + index]);
      args.of_rank[index].tasks = own.tasks_.as<abi::Task>();
      args.of_rank[index].turns = manifest().launches.front().turns;
    }
    KernelCall call = ranks_[first]->call_of(ranks_[first]->manifest().launches.front(), &args);
    call.blocks *= together;
    call.peers = ranks / together;
    ranks_[first]->module_.launch(call);
  }
}

void Team::finish() {
  std::vector<std::pair<abi::Stall, std::size_t>> stalls;
  std::string bad_row;
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
    const abi::Alarms alarms = ranks_[rank]->alarms_.read<abi::Alarms>().front();
    if (alarms.aborted != 0)
      stalls.emplace_back(std::ranges::min(ranks_[rank]->stalls_.read<abi::Stall>(), {}, order_of), rank);
    if (alarms.bad_subject != abi::Alarms::kNothing) bad_row = describe_bad_row(alarms, ranks_[rank]->args_);
  }
  if (stalls.empty() && bad_row.empty()) return;
  for (Launcher* own : ranks_) {
    own->reset_events();
    own->device_.synchronize();
  }
  require(!stalls.empty(), bad_row);
  const auto [stall, rank] = std::ranges::min(stalls, {}, [](const auto& one) { return order_of(one.first); });
  throw Error(Failure::kHang,
              (ranks_.size() > 1 ? concat("on rank ", rank, ", ") : "") + describe_hang(manifest(), stall));
}

}  // namespace megaloom::runtime
