#include "runtime/kernel/launcher.h"

#include <algorithm>

#include "manifest/error.h"

namespace megaloom::runtime {

namespace {

using Space = Manifest::Space;

/// Up to the end of the last input or output that is not bound.
std::int64_t exchange_bytes(const Manifest& manifest, const Bindings& bound) {
  if (bound.empty()) return manifest.exchange_bytes;
  std::int64_t end = 0;
  for (const Manifest::Tensor& tensor : manifest.tensors) {
    if (tensor.space == Space::kExchange && !bound.contains(tensor.name))
      end = std::max(end, tensor.offset + tensor.row_stride * manifest.batch);
  }
  return end;
}

int workers_of(const Manifest& manifest) {
  return std::ranges::max(manifest.launches, {}, &Manifest::Launch::blocks).blocks;
}
std::size_t mailbox_bytes(const Manifest& manifest) { return 2 * manifest.mailbox_row_bytes * manifest.batch; }
std::size_t counter_bytes(const Manifest& manifest) {
  return 2 * manifest.counters.size() * abi::kCounterWords * sizeof(abi::u32);
}

std::size_t step_bytes(const Manifest& manifest) {
  return manifest.devices.size() > 1 ? (abi::kMostRanks * abi::kCounterWords + workers_of(manifest)) * sizeof(abi::u32)
                                     : 0;
}
std::size_t peer_bytes(const Manifest& manifest) {
  return manifest.devices.size() > 1 ? manifest.devices.size() * sizeof(abi::Peer) : 0;
}

}  // namespace

std::int64_t Launcher::device_bytes(const Manifest& manifest, const Bindings& bound, std::int64_t alignment) {
  const std::size_t workers = workers_of(manifest);
  std::int64_t sum = 0;
  for (const std::size_t bytes : std::initializer_list<std::size_t>{
           static_cast<std::size_t>(exchange_bytes(manifest, bound)),
           static_cast<std::size_t>(manifest.workspace_bytes), mailbox_bytes(manifest), counter_bytes(manifest),
           workers * sizeof(abi::WorkerState), sizeof(abi::u32), workers * sizeof(abi::Stall),
           2 * manifest.operators.size() * sizeof(abi::Operator), std::span(manifest.tasks).size_bytes(),
           std::span(manifest.links).size_bytes(), std::span(manifest.gates).size_bytes(), step_bytes(manifest),
           peer_bytes(manifest)}) {
    sum += (static_cast<std::int64_t>(bytes) + alignment - 1) / alignment * alignment;
  }
  return sum;
}

Launcher::Launcher(Device& device, Module& module, const Manifest& manifest, const Weights& weights,
                   const CacheView& cache, Bindings bound)
    : device_(device),
      module_(module),
      manifest_(manifest),
      weights_(weights),
      cache_(cache),
      bound_(std::move(bound)),
      workers_(workers_of(manifest)),
      exchange_(device, exchange_bytes(manifest, bound_)),
      workspace_(device, manifest.workspace_bytes),
      mailbox_(device, mailbox_bytes(manifest)),
      counters_(device, counter_bytes(manifest)),
      states_(device, workers_ * sizeof(abi::WorkerState)),
      aborted_(device, sizeof(abi::u32)),
      stalls_(device, workers_ * sizeof(abi::Stall)),
      operators_(device, bind_operators()),
      tasks_(device, manifest.tasks),
      links_(device, manifest.links),
      gates_(device, manifest.gates),
      steps_(device, step_bytes(manifest)),
      peers_(device, peer_bytes(manifest)),
      args_{.operators = operators_.as<abi::Operator>(),
            .links = links_.as<abi::Link>(),
            .gates = gates_.as<abi::Gate>(),
            .queue_shards = manifest.queue_shards,
            .page_table = cache.table,
            .page_table_stride = cache.table_stride,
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
            .stalls = stalls_.as<abi::Stall>(),
            .peers = peers_.as<abi::Peer>(),
            .workers = workers_} {
  if (weights.layout() != manifest.weight_layout) {
    throw Error(Failure::kInput, "these weights were packed for another model");
  }
  for (const Manifest::Launch& launch : manifest.launches) module.prepare(call_of(launch, nullptr));
  // NaNs, so that a missing write cannot hide behind what an earlier kernel left at these addresses.
  exchange_.fill(0xFF);
  workspace_.fill(0xFF);
  reset_events();
}

Launcher::Rows Launcher::rows(const std::string& name) const {
  const auto tensor = std::ranges::find_if(manifest_.tensors, [&](const Manifest::Tensor& one) {
    return one.space == Space::kExchange && one.name == name;
  });
  if (tensor == manifest_.tensors.end()) {
    throw Error(Failure::kInput, "the kernel has no input or output named " + name);
  }
  return {address(*tensor), tensor->row_stride};
}

void Launcher::enqueue_serving(const abi::Serving* serving, unsigned most_steps) {
  if (!manifest_.persistent) throw Error(Failure::kInput, "only a persistent kernel has a serving loop");
  abi::LaunchArgs args = args_;
  args.serving = serving;
  args.most_steps = most_steps;
  launch_all(args);
}

void Launcher::enqueue(int tokens, int sequence_tokens) {
  if (manifest_.persistent) return enqueue_directly(tokens, sequence_tokens);
  std::function<void()>& graph = graphs_[{tokens, sequence_tokens}];
  if (!graph) graph = device_.record([=, this] { enqueue_directly(tokens, sequence_tokens); });
  graph();
}

void Launcher::enqueue_directly(int tokens, int sequence_tokens) { launch_all(step_args(tokens, sequence_tokens)); }

abi::LaunchArgs Launcher::step_args(int tokens, int sequence_tokens) const {
  if (tokens < 1 || tokens > manifest_.batch) {
    throw Error(Failure::kInput, "a step of " + std::to_string(tokens) + " tokens does not fit a kernel for 1 to " +
                                     std::to_string(manifest_.batch));
  }
  if (sequence_tokens < 0 || (sequence_tokens > 0 && tokens % sequence_tokens != 0)) {
    throw Error(Failure::kInput,
                std::to_string(tokens) + " tokens are not whole sequences of " + std::to_string(sequence_tokens));
  }
  abi::LaunchArgs args = args_;
  args.tokens = tokens;
  args.sequence_tokens = sequence_tokens > 0 ? sequence_tokens : tokens;
  return args;
}

void Launcher::finish() {
  const std::optional<abi::Stall> stall = first_stall();
  if (!stall) return;
  reset_events();
  throw Error(Failure::kHang, describe(*stall));
}

std::optional<abi::Stall> Launcher::first_stall() const {
  abi::u32 aborted = 0;
  device_.download(aborted_.address(), std::as_writable_bytes(std::span(&aborted, 1)));
  if (aborted == 0) return std::nullopt;
  std::vector<abi::Stall> stalls(workers_);
  device_.download(stalls_.address(), std::as_writable_bytes(std::span(stalls)));
  return std::ranges::min(stalls, {}, order_of);
}

Address Launcher::address(const Manifest::Tensor& tensor) const {
  switch (tensor.space) {
    case Space::kWeights: return weights_.buffer().address() + tensor.offset;
    case Space::kCache: return cache_.pools.at(tensor.name);
    case Space::kExchange:
      return bound_.contains(tensor.name) ? bound_.at(tensor.name) : exchange_.address() + tensor.offset;
    case Space::kWorkspace: return workspace_.address() + tensor.offset;
    case Space::kMailbox: return mailbox_.address() + tensor.offset;
    case Space::kNone: break;
  }
  return 0;
}

std::vector<abi::Operator> Launcher::bind_operators(std::span<Launcher* const> ranks) const {
  std::vector<abi::Operator> records;
  for (const Manifest::Operator& op : manifest_.operators) {
    abi::Operator& record = records.emplace_back(op.record);
    for (std::size_t i = 0; i < op.operands.size(); ++i) {
      if (op.operands[i].tensor < 0) continue;
      const Manifest::Tensor& tensor = manifest_.tensors[op.operands[i].tensor];
      const Launcher& owner = op.operands[i].rank < 0 || ranks.empty() ? *this : *ranks[op.operands[i].rank];
      record.operands[i] = {owner.address(tensor) + op.operands[i].offset, static_cast<abi::u32>(tensor.row_stride),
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
  if (stall.kind == abi::kRankStall)
    return "the kernel hung: rank " + std::to_string(stall.subject) + " never began the step";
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
  for (const Buffer* buffer : {&counters_, &states_, &aborted_, &stalls_, &steps_}) buffer->fill(0);
}

KernelCall Launcher::call_of(const Manifest::Launch& launch, const void* args) const {
  const auto first = manifest_.persistent ? KernelCall::Order::kCooperative : KernelCall::Order::kPlain;
  return {launch.entry.c_str(),
          launch.blocks,
          manifest_.shared_bytes,
          &launch == manifest_.launches.data() ? first : KernelCall::Order::kDependent,
          args,
          manifest_.threads};
}

void Launcher::launch_all(abi::LaunchArgs args) {
  if (manifest_.devices.size() > 1)
    throw Error(Failure::kInput, "a kernel with ranks takes single steps, all ranks together");
  for (const Manifest::Launch& launch : manifest_.launches) {
    args.tasks = tasks_.as<abi::Task>() + launch.first_task;
    args.turns = launch.turns;
    module_.launch(call_of(launch, &args));
  }
}

}  // namespace megaloom::runtime
