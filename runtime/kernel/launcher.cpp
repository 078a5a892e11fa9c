#include "runtime/kernel/launcher.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstdlib>

#include "manifest/error.h"

namespace megaloom::runtime {

namespace {

using Space = Manifest::Space;

bool needs_memory(const Manifest::Tensor& tensor, const Bindings& bound) {
  return tensor.space == Space::kExchange && !bound.contains(tensor.name);
}

std::size_t exchange_bytes(const Manifest& manifest, const Bindings& bound) {
  std::size_t bytes = 0;
  for (const Manifest::Tensor& tensor : manifest.tensors)
    bytes += needs_memory(tensor, bound) ? Workspace::rounded(tensor.bytes) : 0;
  return bytes;
}

Bindings bind_others(const Manifest& manifest, Bindings bound, const Buffer& exchange) {
  Workspace rest(exchange.address(), exchange.bytes());
  for (const Manifest::Tensor& tensor : manifest.tensors) {
    if (needs_memory(tensor, bound)) bound[tensor.name] = rest.take(tensor.bytes);
  }
  return bound;
}

/// A display's watchdog must not strike before a wait gives up.
double usual_wait_limit(const Device& device) {
  const char* text = std::getenv("MEGALOOM_WAIT_LIMIT");
  const std::string_view given = text != nullptr && *text != '\0' ? text : (device.has_watchdog() ? "0.5" : "2");
  double seconds = 0;
  require(std::from_chars(given.data(), given.data() + given.size(), seconds).ptr == given.data() + given.size(),
          "MEGALOOM_WAIT_LIMIT must be a number of seconds, not '", given, "'");
  return seconds;
}

std::size_t record_bytes(const Manifest& manifest) {
  return sizeof(abi::Operator) + manifest.operands * sizeof(abi::Operand);
}
int workers_of(const Manifest& manifest) {
  return std::ranges::max(manifest.launches, {}, &Manifest::Launch::blocks).blocks;
}
std::size_t mailbox_bytes(const Manifest& manifest) { return 2 * manifest.mailbox_row_bytes * manifest.batch; }
std::size_t counter_bytes(const Manifest& manifest) {
  return 2 * manifest.counters.size() * abi::kCounterWords * sizeof(abi::u32);
}

/// At most.
std::size_t map_bytes(const Manifest& manifest) {
  std::size_t maps = 0;
  for (const Manifest::Operator& op : manifest.operators)
    maps += op.operands.size() - std::ranges::count(op.operands, 0, &Manifest::Operand::box_rows);
  return maps * sizeof(abi::TensorMap);
}

std::size_t step_bytes(const Manifest& manifest) {
  return manifest.devices.size() > 1 ? (abi::kMostRanks * abi::kCounterWords + workers_of(manifest)) * sizeof(abi::u32)
                                     : 0;
}
std::size_t peer_bytes(const Manifest& manifest) {
  return manifest.devices.size() > 1 ? manifest.devices.size() * sizeof(abi::Peer) : 0;
}

}  // namespace

std::int64_t Launcher::workspace_bytes(const Manifest& manifest, const Bindings& bound) {
  const std::size_t workers = workers_of(manifest);
  std::size_t sum = 0;
  for (const std::size_t bytes : std::initializer_list<std::size_t>{
           exchange_bytes(manifest, bound), static_cast<std::size_t>(manifest.workspace_bytes), mailbox_bytes(manifest),
           counter_bytes(manifest), workers * sizeof(abi::WorkerState), sizeof(abi::Alarms),
           workers * sizeof(abi::Stall), 2 * manifest.operators.size() * record_bytes(manifest),
           std::span(manifest.tasks).size_bytes(), std::span(manifest.links).size_bytes(),
           std::span(manifest.gates).size_bytes(), map_bytes(manifest), step_bytes(manifest), peer_bytes(manifest)}) {
    sum += Workspace::rounded(bytes);
  }
  return static_cast<std::int64_t>(sum);
}

Launcher::Launcher(Device& device, Module& module, const Manifest& manifest, const Weights& weights,
                   const CacheView& cache, Bindings bound, Workspace* workspace)
    : device_(device),
      module_(module),
      manifest_(manifest),
      weights_(weights),
      cache_(cache),
      workers_(workers_of(manifest)),
      exchange_(device, exchange_bytes(manifest, bound), workspace),
      bound_(bind_others(manifest, std::move(bound), exchange_)),
      workspace_(device, manifest.workspace_bytes, workspace),
      mailbox_(device, mailbox_bytes(manifest), workspace),
      counters_(device, counter_bytes(manifest), workspace),
      states_(device, workers_ * sizeof(abi::WorkerState), workspace),
      alarms_(device, sizeof(abi::Alarms), workspace),
      stalls_(device, workers_ * sizeof(abi::Stall), workspace),
      views_(mapped_views()),
      maps_(device, map_bytes(manifest), workspace),
      operators_(device, bind_operators(), workspace),
      tasks_(device, manifest.tasks, workspace),
      links_(device, manifest.links, workspace),
      gates_(device, manifest.gates, workspace),
      steps_(device, step_bytes(manifest), workspace),
      peers_(device, peer_bytes(manifest), workspace),
      args_{.operators = operators_.as<void>(),
            .links = links_.as<abi::Link>(),
            .gates = gates_.as<abi::Gate>(),
            .maps = maps_.as<abi::TensorMap>(),
            .map_count = static_cast<int>(views_.size()),
            .queue_shards = manifest.queue_shards,
            .cache = cache.table,
            .window_cache = cache.window_table,
            .state_copies = cache.state_copies,
            .ring_pages = manifest.ring_pages,
            .pages_in_flight = manifest.pages_in_flight,
            .states = states_.as<abi::WorkerState>(),
            .counters = counters_.as<abi::u32>(),
            .mailbox = mailbox_.as<char>(),
            .counter_count = static_cast<abi::u32>(manifest.counters.size()),
            .mailbox_row_bytes = static_cast<abi::u32>(manifest.mailbox_row_bytes),
            .mailbox_swept_bytes = static_cast<abi::u32>(manifest.mailbox_swept_bytes),
            .mailbox_set_bytes = mailbox_.bytes() / 2,
            .alarms = alarms_.as<abi::Alarms>(),
            .stalls = stalls_.as<abi::Stall>(),
            .peers = peers_.as<abi::Peer>(),
            .workers = workers_} {
  require(weights.layout() == manifest.weight_layout, "these weights were packed for another model");
  set_wait_limit(usual_wait_limit(device));
  std::vector<abi::TensorMap> maps(views_.size());
  std::ranges::transform(views_, maps.begin(), [&](const abi::MatrixView& view) { return device.encode(view); });
  if (!maps.empty()) device.upload(maps_.address(), std::as_bytes(std::span(maps)));
  if (manifest.vocabulary > 0) {
    const auto integers = [this](const char* name) { return reinterpret_cast<int*>(bound_.at(name)); };
    args_.rows = {integers("token_ids"),
                  integers("positions"),
                  integers("sequence_ids"),
                  static_cast<abi::u32>(manifest.vocabulary),
                  static_cast<abi::u32>(cache.context),
                  static_cast<abi::u32>(cache.sequences),
                  manifest.window};
  }
  for (const Manifest::Launch& launch : manifest.launches) module.prepare(call_of(launch, nullptr));
  // NaNs, so that a missing write cannot hide behind what an earlier kernel left at these addresses.
  exchange_.fill(0xFF);
  workspace_.fill(0xFF);
  reset_events();
}

Launcher::Rows Launcher::rows(const std::string& name) const {
  const std::int64_t stride = manifest_.exchanged(name).row_stride;
  return {bound_.at(name), stride};
}

void Launcher::set_wait_limit(double seconds) {
  require(seconds >= 0.001 && seconds <= 250, "the wait limit must be from 0.001 to 250 seconds, not ", seconds);
  args_.wait_limit = static_cast<abi::u32>(static_cast<std::int64_t>(seconds * 1e9) >> abi::kWaitShift);
}

void Launcher::enqueue_loop(const abi::Serving* serving, int bucket, unsigned most_steps, bool pauses_for_host) {
  abi::LaunchArgs args = args_;
  args.pauses_for_host = pauses_for_host;
  std::tie(args.serving, args.bucket, args.most_steps) = std::tie(serving, bucket, most_steps);
  launch_all(args);
}

void Launcher::enqueue_planner(const abi::Serving* serving, int bucket, bool may_go_on) {
  abi::LaunchArgs args = args_;
  std::tie(args.serving, args.bucket, args.most_steps) = std::tie(serving, bucket, may_go_on);
  module_.launch({.entry = "megaloom_plan", .shared_bytes = manifest_.shared_bytes, .args = &args});
}

void Launcher::enqueue(int tokens, int sequence_tokens) {
  if (manifest_.persistent) return enqueue_directly(tokens, sequence_tokens);
  std::function<void()>& graph = graphs_[{tokens, sequence_tokens}];
  if (!graph) graph = device_.record([=, this] { enqueue_directly(tokens, sequence_tokens); });
  graph();
}

void Launcher::enqueue_directly(int tokens, int sequence_tokens, const abi::Serving* serving) {
  launch_all(step_args(tokens, sequence_tokens, serving));
}

abi::LaunchArgs Launcher::step_args(int tokens, int sequence_tokens, const abi::Serving* serving) const {
  require(tokens >= 1 && tokens <= manifest_.batch, "a step of ", tokens, " tokens does not fit a kernel for 1 to ",
          manifest_.batch);
  require(sequence_tokens == 0 || (sequence_tokens > 0 && tokens % sequence_tokens == 0), tokens,
          " tokens are not whole sequences of ", sequence_tokens);
  abi::LaunchArgs args = args_;
  args.tokens = tokens;
  args.sequence_tokens = sequence_tokens > 0 ? sequence_tokens : tokens;
  args.serving = serving;
  args.checks_rows = serving == nullptr;
  return args;
}

const CacheView::Place& Launcher::pool(int tensor) const {
  return cache_.pools.at(std::ranges::find(manifest_.pools, tensor, &Pool::tensor) - manifest_.pools.begin());
}

Address Launcher::address(int tensor) const {
  const Manifest::Tensor& found = manifest_.tensors[tensor];
  switch (found.space) {
    case Space::kWeights: return weights_.buffer().address() + found.offset;
    case Space::kCache: return pool(tensor).address;
    case Space::kExchange: return bound_.at(found.name);
    case Space::kWorkspace: return workspace_.address() + found.offset;
    case Space::kMailbox: return mailbox_.address() + found.offset;
    case Space::kNone: break;
  }
  return 0;
}

abi::MatrixView Launcher::view_of(const Manifest::Operand& operand) const {
  return {address(operand.tensor) + operand.offset, static_cast<abi::u32>(manifest_.tensors[operand.tensor].row_stride),
          manifest_.batch, operand.mapped_columns, operand.box_rows};
}

std::vector<abi::MatrixView> Launcher::mapped_views() const {
  std::vector<abi::MatrixView> views;
  for (const Manifest::Operator& op : manifest_.operators) {
    for (const Manifest::Operand& operand : op.operands) {
      if (operand.box_rows > 0 && std::ranges::count(views, view_of(operand)) == 0) views.push_back(view_of(operand));
    }
  }
  return views;
}

std::vector<std::byte> Launcher::bind_operators(std::span<Launcher* const> ranks) const {
  std::vector<std::byte> records;
  for (const Manifest::Operator& op : manifest_.operators) {
    for (const Address mailbox_offset : {Address{0}, mailbox_.bytes() / 2}) {
      std::vector<abi::Operand> operands(manifest_.operands);
      for (std::size_t i = 0; i < op.operands.size(); ++i) {
        const auto [tensor, offset, rank, mapped_columns, box_rows] = op.operands[i];
        if (tensor < 0) continue;
        const Launcher& owner = rank < 0 || ranks.empty() ? *this : *ranks[rank];
        const bool is_polled = manifest_.tensors[tensor].space == Space::kMailbox;
        operands[i] = {owner.address(tensor) + offset + (is_polled ? mailbox_offset : 0),
                       static_cast<abi::u32>(manifest_.tensors[tensor].row_stride), is_polled ? 1U : 0U};
        if (manifest_.tensors[tensor].space == Space::kCache) operands[i].row_stride = pool(tensor).strides.page;
        if (box_rows == 0) continue;
        const auto view = std::ranges::find(views_, view_of(op.operands[i]));
        operands[i].address = maps_.address() + (view - views_.begin()) * sizeof(abi::TensorMap);
      }
      if (op.strided >= 0) operands.at(op.operands.size()) = std::bit_cast<abi::Operand>(pool(op.strided).strides);
      std::ranges::copy(std::as_bytes(std::span(&op.record, 1)), std::back_inserter(records));
      std::ranges::copy(std::as_bytes(std::span(operands)), std::back_inserter(records));
    }
  }
  return records;
}

void Launcher::reset_events() {
  mailbox_.fill(0xFF);
  for (const Buffer* buffer : {&counters_, &states_, &alarms_, &stalls_, &steps_}) buffer->fill(0);
}

KernelCall Launcher::call_of(const Manifest::Launch& launch, const void* args) const {
  const auto first = manifest_.persistent ? KernelCall::Order::kCooperative : KernelCall::Order::kPlain;
  return {launch.entry.c_str(),
          launch.blocks,
          manifest_.shared_bytes,
          &launch == manifest_.launches.data() || !manifest_.chip.arch.overlaps_launches
              ? first
              : KernelCall::Order::kDependent,
          args,
          manifest_.threads};
}

void Launcher::launch_all(abi::LaunchArgs args) {
  require(manifest_.devices.size() == 1, "a kernel with ranks takes single steps, all ranks together");
  const bool checks_rows = args.checks_rows;
  for (const Manifest::Launch& launch : manifest_.launches) {
    args.tasks = tasks_.as<abi::Task>() + launch.first_task;
    args.turns = launch.turns;
    args.checks_rows = checks_rows && &launch == &manifest_.launches.back();
    module_.launch(call_of(launch, &args));
  }
}

}  // namespace megaloom::runtime
