#include "runtime/launcher/launcher.h"

#include <algorithm>

#include "runtime/launcher/error.h"

namespace megaloom::launcher {

using Space = Manifest::Space;

Launcher::Launcher(Device& device, Module& module, const Manifest& manifest, const Weights& weights,
                   const KvCache& cache)
    : device_(device),
      module_(module),
      manifest_(manifest),
      weights_(weights),
      cache_(cache),
      workers_(std::ranges::max(manifest.launches, {}, &Manifest::Launch::blocks).blocks),
      exchange_(device, manifest.exchange_bytes),
      workspace_(device, manifest.workspace_bytes),
      mailbox_(device, 2 * manifest.mailbox_row_bytes * manifest.batch),
      counters_(device, 2 * manifest.counters.size() * abi::kCounterWords * sizeof(abi::u32)),
      states_(device, workers_ * sizeof(abi::WorkerState)),
      aborted_(device, sizeof(abi::u32)),
      stalls_(device, workers_ * sizeof(abi::Stall)),
      operators_(device, bind_operators()),
      tasks_(device, manifest.tasks),
      links_(device, manifest.links),
      gates_(device, manifest.gates),
      args_{.operators = operators_.as<abi::Operator>(),
            .links = links_.as<abi::Link>(),
            .gates = gates_.as<abi::Gate>(),
            .queue_shards = manifest.queue_shards,
            .page_table = cache.table(),
            .page_table_stride = cache.table_stride(),
            .ring_pages = manifest.ring_pages,
            .pages_in_flight = manifest.pages_in_flight,
            .states = states_.as<abi::WorkerState>(),
            .counters = counters_.as<abi::u32>(),
            .mailbox = mailbox_.as<char>(),
            .counter_count = static_cast<abi::u32>(manifest.counters.size()),
            .mailbox_row_bytes = static_cast<abi::u32>(manifest.mailbox_row_bytes),
            .mailbox_set_bytes = mailbox_.bytes() / 2,
            .timeout_ns = 2'000'000'000,
            .aborted = aborted_.as<abi::u32>(),
            .stalls = stalls_.as<abi::Stall>()} {
  if (weights.layout() != manifest.weight_layout) {
    throw Error(Error::Kind::kArgument, "these weights were packed for another model");
  }
  // NaNs, so that a missing write cannot hide behind what an earlier kernel left at these addresses.
  exchange_.fill(0xFF);
  workspace_.fill(0xFF);
  reset_events();
}

Launcher::Rows Launcher::rows(const std::string& name) const {
  const auto tensor = std::ranges::find(manifest_.tensors, name, &Manifest::Tensor::name);
  if (tensor == manifest_.tensors.end() || tensor->space != Space::kExchange) {
    throw Error(Error::Kind::kArgument, "the kernel has no input or output named " + name);
  }
  return {address(*tensor), tensor->row_stride};
}

void Launcher::enqueue_serving(const abi::Serving* serving, unsigned most_steps) {
  if (!manifest_.persistent) throw Error(Error::Kind::kArgument, "only a persistent kernel has a serving loop");
  abi::LaunchArgs args = args_;
  args.serving = serving;
  args.most_steps = most_steps;
  launch_all(args);
}

void Launcher::enqueue(int tokens) {
  if (tokens < 1 || tokens > manifest_.batch) {
    throw Error(Error::Kind::kArgument, "a step of " + std::to_string(tokens) +
                                            " tokens does not fit a kernel for 1 to " +
                                            std::to_string(manifest_.batch));
  }
  abi::LaunchArgs args = args_;
  args.tokens = tokens;
  if (manifest_.persistent) return launch_all(args);
  std::function<void()>& graph = graphs_[tokens];
  if (!graph) graph = device_.record([this, args] { launch_all(args); });
  graph();
}

void Launcher::finish() {
  abi::u32 aborted = 0;
  device_.download(aborted_.address(), std::as_writable_bytes(std::span(&aborted, 1)));
  if (aborted == 0) return;
  std::vector<abi::Stall> stalls(workers_);
  device_.download(stalls_.address(), std::as_writable_bytes(std::span(stalls)));
  reset_events();
  // Tasks are numbered in dependency order, so the first that stalled held up the others.
  const auto rank = [](const abi::Stall& stall) {
    return std::tuple(stall.kind == abi::kNoStall, stall.kind == abi::kQueueStall, stall.task.id);
  };
  throw Error(Error::Kind::kHang, describe(std::ranges::min(stalls, {}, rank)));
}

Address Launcher::address(const Manifest::Tensor& tensor) const {
  switch (tensor.space) {
    case Space::kWeights: return weights_.buffer().address() + tensor.offset;
    case Space::kCache: return cache_.address(tensor);
    case Space::kExchange: return exchange_.address() + tensor.offset;
    case Space::kWorkspace: return workspace_.address() + tensor.offset;
    case Space::kMailbox: return mailbox_.address() + tensor.offset;
    case Space::kNone: break;
  }
  return 0;
}

std::vector<abi::Operator> Launcher::bind_operators() const {
  std::vector<abi::Operator> records;
  for (const Manifest::Operator& op : manifest_.operators) {
    abi::Operator& record = records.emplace_back(op.record);
    for (std::size_t i = 0; i < op.operands.size(); ++i) {
      if (op.operands[i].tensor < 0) continue;
      const Manifest::Tensor& tensor = manifest_.tensors[op.operands[i].tensor];
      record.operands[i] = {address(tensor) + op.operands[i].offset, static_cast<abi::u32>(tensor.row_stride),
                            tensor.space == Space::kMailbox ? 1U : 0U};
    }
    abi::Operator second_set = record;
    for (abi::Operand& operand : second_set.operands) operand.address += operand.polled * mailbox_.bytes() / 2;
    records.push_back(second_set);
  }
  return records;
}

std::string Launcher::describe(const abi::Stall& stall) const {
  if (stall.kind == abi::kNoStall) return "the kernel hung between two steps of the serving loop";
  if (stall.kind == abi::kQueueStall) {
    return "the kernel hung: SM " + std::to_string(stall.sm) + " waited for task " + std::to_string(stall.expected) +
           " of " + manifest_.counters.at(stall.subject) + ", which was never pushed";
  }
  const Manifest::Operator& op = manifest_.operators.at(stall.task.op);
  std::string text = "the kernel hung: on SM " + std::to_string(stall.sm) + ", task " + op.name;
  for (int axis = 0; axis < op.rank; ++axis) text += (axis == 0 ? "(" : ",") + std::to_string(stall.task.at[axis]);
  if (stall.kind == abi::kPayloadStall) {
    return text + ") waited for in-data event " + manifest_.tensors.at(op.operands.at(stall.subject).tensor).name +
           ", whose payload never came";
  }
  return text + ") waited for event " + manifest_.counters.at(stall.subject) + ", which expected " +
         std::to_string(stall.expected) + " notifications and got " + std::to_string(stall.actual);
}

void Launcher::reset_events() {
  mailbox_.fill(0xFF);
  for (const Buffer* buffer : {&counters_, &states_, &aborted_, &stalls_}) buffer->fill(0);
}

void Launcher::launch_all(abi::LaunchArgs args) {
  auto order = manifest_.persistent ? KernelCall::Order::kCooperative : KernelCall::Order::kPlain;
  for (const Manifest::Launch& launch : manifest_.launches) {
    args.tasks = tasks_.as<abi::Task>() + launch.first_task;
    args.turns = launch.turns;
    module_.launch({launch.entry, launch.blocks, manifest_.shared_bytes, order, &args, manifest_.threads});
    order = KernelCall::Order::kDependent;
  }
}

}  // namespace megaloom::launcher
