#include "runtime/engine/loop.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <utility>

#include "manifest/error.h"

namespace megaloom::runtime {
namespace {

/// The host gets a turn after so many. When a step needs another bucket, the rest are launched in vain.
constexpr int kQueuedRounds = 4;

void publish(abi::u32& shared, abi::u32 value) { std::atomic_ref(shared).store(value, std::memory_order_release); }

void list_buckets(Model& model, abi::Serving& serving) {
  require(model.buckets().size() <= abi::kMaxBuckets, "a model can serve with at most ", abi::kMaxBuckets, " kernels");
  serving.bucket_count = 0;
  for (const Team& team : model.buckets())
    serving.buckets[serving.bucket_count++] = {team.manifest().batch, team.manifest().takes_chunks ? 1 : 0};
}

}  // namespace

Loop::Loop(Model& model, int slots, std::int64_t most_positions)
    : model_(model),
      common_{.history_stride = static_cast<int>(model.history_bytes(1) / sizeof(abi::TokenHistory)),
              .token_stride = static_cast<int>(most_positions),
              .page_stride = static_cast<int>((most_positions - 1) / model.manifest().kv_page_tokens + 1),
              .slots = slots,
              .page_tokens = model.manifest().kv_page_tokens},
      channel_(model.device().allocate_mapped(sizeof(abi::Channel))),
      tokens_(model.device().allocate_mapped(sizeof(int) * slots * common_.token_stride)),
      pages_(model.device().allocate_mapped(sizeof(int) * slots * common_.page_stride)) {
  common_.channel = new (channel_.get()) abi::Channel{};
  common_.tokens = static_cast<const abi::u32*>(tokens_.get());
  common_.pages = static_cast<const abi::u32*>(pages_.get());
  if (model.cache().window > 0)
    window_pages_ = model.device().allocate_mapped(sizeof(int) * slots * common_.page_stride);
  common_.window_pages = static_cast<const abi::u32*>(window_pages_.get());
  list_buckets(model, common_);
  if (plans_on_device()) common_.longest_launch_ns = model.device().longest_launch_ns();
  for (int rank = 0; rank < model.ranks(); ++rank) {
    Device& device = model.device(rank);
    abi::Serving own = common_;
    own.state = buffers_.emplace_back(device, std::vector<abi::ServingState>(1)).as<abi::ServingState>();
    own.histories = buffers_.emplace_back(device, model.history_bytes(slots)).as<abi::TokenHistory>();
    own.sampling = reinterpret_cast<abi::Sampling*>(model.rows(rank).at("sampling"));
    own.next_tokens = reinterpret_cast<const int*>(model.rows(rank).at("next_tokens"));
    own.speculation = open_speculation(device);
    servings_.push_back(buffers_.emplace_back(device, std::vector{own}).as<abi::Serving>());
    if (model.drafter() == nullptr) continue;
    list_buckets(*model.drafter(), own);
    drafter_serving_ = buffers_.emplace_back(device, std::vector{own}).as<abi::Serving>();
  }
}

abi::Speculation Loop::open_speculation(Device& device) {
  const auto& [drafter, most_drafts, cost, token_map] = model_.package().drafting;
  if (drafter == abi::kNoDrafter) return {};
  const int stride = common_.token_stride / 4 * 4 + 4;  // with the last token, which has no position, in whole vectors
  abi::Speculation speculation = {drafter,
                                  most_drafts,
                                  cost,
                                  stride,
                                  buffers_.emplace_back(device, sizeof(int) * common_.slots * stride).as<int>(),
                                  buffers_.emplace_back(device, token_map).as<int>()};
  if (drafter != abi::kFeatureHead) return speculation;
  const Model& head = *model_.drafter();
  const auto rows_of = [&](const char* name) { return reinterpret_cast<char*>(head.rows().at(name)); };
  speculation.features = rows_of("features");
  speculation.carried = rows_of("carried");
  speculation.hidden = rows_of("hidden");
  speculation.feature_bytes = static_cast<int>(head.manifest().exchanged("features").row_stride);
  speculation.hidden_bytes = static_cast<int>(head.manifest().exchanged("hidden").row_stride);
  return speculation;
}

Loop::~Loop() {
  for (int slot = 0; slot < common_.slots; ++slot) cancel(slot);
  try {
    wait();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): nobody is left to tell
  }
}

void Loop::place(int slot, const abi::Request& request, std::span<const int> tokens, const std::map<int, float>& biases,
                 const PageAllocator::Lease& lease) {
  channel().requests[slot] = request;
  std::ranges::copy(tokens, static_cast<int*>(tokens_.get()) + std::int64_t{slot} * common_.token_stride);
  std::ranges::transform(biases, channel().biases[slot],
                         [](const auto& one) { return abi::Bias{one.first, one.second}; });
  give_order(slot, ~channel().orders[slot] & abi::Order::kTurn, lease, 0);
}

void Loop::extend(int slot, const PageAllocator::Lease& lease) {
  const abi::u32 order = channel().orders[slot];
  give_order(slot, order & ~abi::Order::kPages, lease, order & abi::Order::kPages);
}

void Loop::cancel(int slot) { publish(channel().orders[slot], channel().orders[slot] | abi::Order::kCancelled); }

/// The device learns of a position's pages once every layer has one.
void Loop::give_order(int slot, abi::u32 flags, const PageAllocator::Lease& lease, std::size_t old_pages) {
  const std::size_t count = (window_pages_ ? lease.window_pages : lease.pages).size();
  if (count == old_pages) return;
  const auto tell = [&](std::span<const int> pages, void* table) {
    std::ranges::copy(pages.first(count).subspan(old_pages),
                      static_cast<int*>(table) + std::int64_t{slot} * common_.page_stride + old_pages);
  };
  tell(lease.pages, pages_.get());
  if (window_pages_) tell(lease.window_pages, window_pages_.get());
  publish(channel().orders[slot], flags | static_cast<abi::u32>(count));
}

void Loop::read_reports(const Reader& read) {
  const abi::u32 written = std::atomic_ref(channel().reports_written).load(std::memory_order_acquire);
  std::vector<abi::Logprobs> logprobs;
  for (abi::u32 next = channel().reports_read; next != written; ++next) {
    const abi::Report report = channel().reports[next % abi::kReportRing];
    logprobs.clear();
    for (abi::u32 row = 0; row < report.logprob_rows; ++row)
      logprobs.push_back(channel().logprobs[(channel().logprobs_read + row) % abi::kLogprobRing]);
    publish(channel().logprobs_read, channel().logprobs_read + report.logprob_rows * (1 + report.unused_rows));
    publish(channel().reports_read, next + 1);
    read(report, logprobs);
  }
}

bool Loop::is_running() {
  if (is_launched_ && model_.device().is_idle()) wait();
  return is_launched_;
}

void Loop::wait() {
  if (!std::exchange(is_launched_, false)) return;
  try {
    if (launched_drafter_ != nullptr) std::exchange(launched_drafter_, nullptr)->finish();
  } catch (const Error&) {
    bucket().finish();  // which may have hung as well
    throw;
  }
  bucket().finish();
}

void Loop::launch(unsigned most_steps, bool pauses_for_host) {
  bucket_ = channel().wanted_buckets[0];
  if (plans_on_device()) {
    const bool wants_drafter = channel().wants_drafter != 0;
    if (wants_drafter) launched_drafter_ = &model_.drafter()->buckets()[channel().wanted_buckets[1]];
    for (int round = 0; round < (wants_drafter && most_steps > 1 ? kQueuedRounds : 1); ++round) {
      if (wants_drafter) enqueue_loop(true, ~0U, false);
      enqueue_loop(false, most_steps, pauses_for_host);
    }
    is_launched_ = true;
  } else if (const int tokens = plan_on_every_rank(true); tokens > 0) {
    bucket().enqueue_directly(tokens, 0, servings_);
    bucket().finish();
    plan_on_every_rank(false);
  }
}

void Loop::enqueue_loop(bool is_drafter, unsigned most_steps, bool pauses_for_host) {
  model_.device().fill(buffers_.front().address(), 0, offsetof(abi::ServingState, tallies));
  Team& team = is_drafter ? *launched_drafter_ : bucket();
  const auto index = static_cast<int>(&team - (is_drafter ? *model_.drafter() : model_).buckets().data());
  team.ranks().front()->enqueue_loop(is_drafter ? drafter_serving_ : servings_.front(), index, most_steps,
                                     pauses_for_host);
}

/// The host changes nothing meanwhile, so all plan alike and write the same reports.
int Loop::plan_on_every_rank(bool may_go_on) {
  for (int rank = 0; rank < model_.ranks(); ++rank)
    bucket().ranks()[rank]->enqueue_planner(servings_[rank], bucket_, may_go_on);
  for (int rank = 0; rank < model_.ranks(); ++rank) model_.device(rank).synchronize();
  return channel().planned_tokens;
}

}  // namespace megaloom::runtime
