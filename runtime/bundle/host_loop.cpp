#include "runtime/bundle/host_loop.h"

#include <algorithm>
#include <numeric>

namespace megaloom::bundle {
namespace {

class HostLoop {
 public:
  using Request = runtime::Server::Request;

  HostLoop(Model& model, std::span<const Request> requests, const TokenObserver& goes_on)
      : model_(model),
        requests_(requests),
        goes_on_(goes_on),
        slots_(model.cache().sequences),
        free_pages_(model.cache().pages) {
    std::iota(free_pages_.begin(), free_pages_.end(), 0);
  }

  void serve() {
    for (int next = 0;;) {
      while (next < std::ssize(requests_) && admit(next)) ++next;
      if (!decode()) return;  // and none waits, since each fits an empty cache
    }
  }

 private:
  struct Slot {
    int request = -1;
    int made = 0;
    int last_token = 0;
    std::vector<int> pages;
  };

  bool admit(int index) {
    const Request& request = requests_[index];
    const std::int64_t pages = (request.positions() - 1) / model_.cache().page_tokens + 1;
    const auto slot = std::ranges::find(slots_, -1, &Slot::request);
    if (slot == slots_.end() || pages > std::ssize(free_pages_)) return false;
    *slot = {.request = index, .pages = {free_pages_.end() - pages, free_pages_.end()}};
    free_pages_.resize(free_pages_.size() - pages);
    const auto sequence = static_cast<int>(slot - slots_.begin());
    model_.set_pages(sequence, slot->pages);
    const int row = model_.prefill(request.prompt, sequence, 0, request.sampling);
    model_.finish();
    take(*slot, model_.next_tokens(row + 1).back());
    return true;
  }

  /// A token of every running request, if there is one.
  bool decode() {
    std::vector<Model::Row> rows;
    for (int sequence = 0; sequence < std::ssize(slots_); ++sequence) {
      const Slot& slot = slots_[sequence];
      if (slot.request < 0) continue;
      const Request& request = requests_[slot.request];
      const int position = static_cast<int>(request.prompt.size()) + slot.made - 1;
      rows.push_back({slot.last_token, position, sequence, request.sampling});
      rows.back().sampling.position = position;
    }
    if (rows.empty()) return false;
    const auto count = static_cast<int>(rows.size());
    model_.step(rows, count);
    model_.finish();
    const std::vector<int> tokens = model_.next_tokens(count);
    for (int row = 0; row < count; ++row) take(slots_[rows[row].sequence], tokens[row]);
    return true;
  }

  void take(Slot& slot, int token) {
    const Request& request = requests_[slot.request];
    const bool stops = !request.ignores_stops && std::ranges::count(model_.description().stop_tokens, token) > 0;
    slot.last_token = token;
    if (goes_on_(slot.request, token) && ++slot.made < request.new_tokens && !stops) return;
    free_pages_.insert(free_pages_.end(), slot.pages.begin(), slot.pages.end());
    slot = {};
  }

  Model& model_;
  std::span<const Request> requests_;
  const TokenObserver& goes_on_;
  std::vector<Slot> slots_;
  std::vector<int> free_pages_;
};

}  // namespace

void serve_on_host(Model& model, std::span<const runtime::Server::Request> requests, const TokenObserver& goes_on) {
  for (const runtime::Server::Request& request : requests) request.check(model.cache(), model.description().vocabulary);
  HostLoop(model, requests, goes_on).serve();
}

}  // namespace megaloom::bundle
