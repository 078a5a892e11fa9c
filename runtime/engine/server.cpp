#include "runtime/engine/server.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstddef>
#include <numeric>

#include "manifest/error.h"

namespace megaloom::runtime {
namespace {

void publish(abi::u32& shared, abi::u32 value) { std::atomic_ref(shared).store(value, std::memory_order_release); }

std::vector<int> all_pages(const CacheView& cache) {
  std::vector<int> pages(cache.pages);
  std::iota(pages.rbegin(), pages.rend(), 0);
  return pages;
}

}  // namespace

Server::Server(Device& device, const CacheView& cache, std::vector<Launcher*> buckets, int vocabulary,
               const std::vector<int>& stop_tokens)
    : device_(device),
      cache_(cache),
      buckets_(std::move(buckets)),
      vocabulary_(vocabulary),
      host_(device.allocate_mapped(sizeof(abi::HostQueue))),
      prompts_(device.allocate_mapped(sizeof(int) * abi::kEntries * cache.context)),
      state_(device, std::vector<abi::ServingState>{{.tallies = {.free_pages = cache.pages}}}),
      free_pages_(device, all_pages(cache)),
      stop_tokens_(device, stop_tokens),
      views_(device, describe_buckets(static_cast<int>(stop_tokens.size()))) {
  new (host_.get()) abi::HostQueue{};
}

Server::~Server() {
  for (abi::u32& cancelled : host().cancelled) publish(cancelled, 1);
  try {
    device_.synchronize();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): poll has reported it, or nobody is left to ask
  }
}

std::vector<abi::Serving> Server::describe_buckets(int stop_count) const {
  const int slots = cache_.sequences;
  if (buckets_.empty() || buckets_.size() > abi::kMaxBuckets || slots > abi::kMaxSlots ||
      buckets_.back()->manifest().batch < slots) {
    throw Error(Failure::kInput, "a server needs 1 to 12 buckets, the largest with a row for every sequence");
  }
  abi::Serving common = {.state = state_.as<abi::ServingState>(),
                         .host = &host(),
                         .prompts = static_cast<const abi::u32*>(prompts_.get()),
                         .prompt_stride = cache_.context,
                         .slots = slots,
                         .page_table = cache_.table,
                         .free_pages = free_pages_.as<int>(),
                         .page_tokens = cache_.page_tokens,
                         .stop_tokens = stop_tokens_.as<int>(),
                         .stop_count = stop_count};
  for (const Launcher* bucket : buckets_) {
    common.buckets[common.bucket_count++] = {bucket->manifest().batch, bucket->manifest().takes_chunks ? 1 : 0};
  }
  std::vector<abi::Serving> views(buckets_.size(), common);
  for (int index = 0; index < common.bucket_count; ++index) {
    const auto integers = [&](const char* name) { return reinterpret_cast<int*>(buckets_[index]->rows(name).address); };
    abi::Serving& view = views[index];
    view.bucket = index;
    view.token_ids = integers("token_ids");
    view.positions = integers("positions");
    view.sequences = integers("sequence_ids");
    view.sampling = reinterpret_cast<abi::Sampling*>(integers("sampling"));
    view.next_tokens = integers("next_tokens");
  }
  return views;
}

void Server::Request::check(const CacheView& cache, int vocabulary) const {
  const auto require = [this](bool holds, const std::string& complaint) {
    if (!holds) throw Error(Failure::kInput, name + ": " + complaint);
  };
  const std::int64_t room = std::min<std::int64_t>(cache.context, std::int64_t{cache.pages} * cache.page_tokens);
  require(!prompt.empty() && new_tokens > 0, "needs a prompt, and at least one new token");
  require(positions() <= room, "can never fit: it needs " + std::to_string(positions()) +
                                   " positions and the KV cache holds " + std::to_string(room));
  require(std::ranges::all_of(prompt, [vocabulary](int token) { return token >= 0 && token < vocabulary; }),
          "has a token id outside the vocabulary");
  require(sampling.temperature >= 0 && std::isfinite(sampling.temperature) && sampling.top_k >= 0 && sampling.top_p > 0,
          "needs a temperature and a top-k of 0 or more, and a top-p above 0");
}

Server::RequestId Server::submit(Request request) {
  request.check(cache_, vocabulary_);
  if (request.prompt.size() > 1 && !buckets_.back()->manifest().takes_chunks)
    throw Error(Failure::kInput, request.name + ": has a prompt, and no kernel takes one; use a --chunk above 1");
  waiting_.push_back({next_id_, std::move(request)});
  ++unfinished_;
  hand_over();
  return next_id_++;
}

void Server::cancel(RequestId id) {
  if (const auto* entry = std::ranges::find(entries_, id); entry != entries_.end()) {
    publish(host().cancelled[entry - entries_.begin()], 1);
  } else if (std::erase_if(waiting_, [id](const Waiting& waiting) { return waiting.id == id; }) > 0) {
    cancelled_early_.push_back(id);
  }
}

void Server::hand_over() {
  for (abi::u32 entry = 0; entry < abi::kEntries && !waiting_.empty(); ++entry) {
    if (entries_[entry]) continue;
    const auto& [id, request] = waiting_.front();
    const auto length = static_cast<int>(request.prompt.size());
    entries_[entry] = id;
    std::ranges::copy(request.prompt, static_cast<int*>(prompts_.get()) + std::size_t{entry} * cache_.context);
    host().requests[entry] = {request.sampling, length, length + request.new_tokens, request.ignores_stops ? 1 : 0};
    host().cancelled[entry] = 0;
    host().queue[host().submitted % abi::kEntries] = entry;
    publish(host().submitted, host().submitted + 1);
    waiting_.pop_front();
  }
}

void Server::drain(const std::function<void(const Output&)>& deliver) {
  while (!cancelled_early_.empty()) {
    const RequestId id = cancelled_early_.front();
    cancelled_early_.pop_front();
    --unfinished_;
    deliver({id, -1, abi::kCancelled, -1});
  }
  const abi::u32 produced = std::atomic_ref(host().produced).load(std::memory_order_acquire);
  while (host().delivered != produced) {
    const abi::Output output = host().outputs[host().delivered % abi::kOutputRing];
    publish(host().delivered, host().delivered + 1);
    const RequestId id = entries_.at(output.entry).value_or(-1);
    if (output.finish != abi::kRunning) {
      entries_.at(output.entry).reset();
      --unfinished_;
    }
    deliver({id, output.token, static_cast<abi::Finish>(output.finish), output.row});
  }
}

void Server::poll(const std::function<void(const Output&)>& deliver, unsigned most_steps) {
  if (launched_ && device_.is_idle()) {
    launched_ = false;
    buckets_[bucket_]->finish();
  }
  if (!launched_ || !single_steps_) drain(deliver);
  hand_over();
  if (launched_ || !busy()) return;
  bucket_ = host().wanted_bucket;
  device_.fill(state_.address(), 0, offsetof(abi::ServingState, tallies));
  buckets_[bucket_]->enqueue_serving(views_.as<abi::Serving>() + bucket_, most_steps);
  launched_ = true;
  single_steps_ = most_steps == 1;
  ++launches_;
}

int Server::free_pages() const {
  abi::Tallies tallies{};
  device_.download(state_.address() + offsetof(abi::ServingState, tallies),
                   std::as_writable_bytes(std::span(&tallies, 1)));
  return tallies.free_pages;
}

}  // namespace megaloom::runtime
