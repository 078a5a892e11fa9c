#pragma once

#include "runtime/engine/loop.h"
#include "runtime/engine/pages.h"
#include "runtime/engine/request.h"

namespace megaloom::runtime {

struct Statistics {
  int running = 0;
  int waiting = 0;
  int pages = 0;
  int free_pages = 0;    ///< that no request holds, cached ones included
  int cached_pages = 0;  ///< that a request with the same prefix could share
  std::int64_t preemptions = 0;
  std::int64_t cached_tokens = 0;  ///< of prompts, which were not computed again
  std::int64_t drafted_tokens = 0;
  std::int64_t accepted_tokens = 0;  ///< of those
  std::int64_t launches = 0;
};

/// Decides which requests have slots and pages: first come, first served. Pages are given out as a sequence grows. When
/// they run out, the newest request gives its own up and waits, to be computed again.
class Scheduler {
 public:
  Scheduler(int slots, int step_tokens, const CacheView& cache)
      : slots_(slots),
        step_tokens_(step_tokens),
        pages_(static_cast<int>(cache.table.pages), cache.table.page_tokens, cache.window,
               static_cast<int>(cache.window_table.pages)) {}

  /// Its penalty and its stop tokens are final.
  RequestId add(Request request);
  /// `loop` is null only if nothing runs.
  void cancel(RequestId id, Loop* loop);
  void read_reports(Loop& loop);
  void assign(Loop& loop);
  /// For when the loop is gone. Requests that wait end too, if `all`.
  void fail(bool all);
  void forget_prefixes() { pages_.forget(); }

  std::vector<Event> take_events(std::size_t most);
  [[nodiscard]] bool has_events() const { return !events_.empty(); }
  [[nodiscard]] bool has_requests() const { return !running_.empty() || !waiting_.empty(); }
  [[nodiscard]] std::int64_t reports() const { return reports_; }
  [[nodiscard]] Statistics statistics() const;

 private:
  struct Sequence {
    Request request;
    std::vector<int> tokens;  ///< the prompt, and the output so far
    int first_scored = 0;     ///< the next position whose row must give log-probabilities
    PageAllocator::Lease lease;
    int slot = -1;
    int computed = 0;        ///< positions, as far as the device has reported
    int cached_tokens = -1;  ///< at its first admission
    bool is_leaving = false;
    bool is_cancelled = false;
  };
  using Sequences = std::map<RequestId, Sequence>;  ///< oldest first

  void read(const abi::Report& report, std::span<const abi::Logprobs> logprobs);
  /// To the pages of its next step, or of as many as it may take before the next poll.
  bool grow(Sequence& sequence, bool looks_ahead);
  bool admit_oldest(Loop& loop);
  void preempt_newest(Loop& loop);
  Sequences::node_type vacate(Sequences::iterator sequence);
  void end(const Sequences::node_type& sequence, abi::Finish finish);

  std::vector<std::optional<RequestId>> slots_;
  int step_tokens_;
  PageAllocator pages_;
  Sequences waiting_;
  Sequences running_;
  std::deque<Event> events_;
  RequestId next_id_ = 0;
  std::int64_t reports_ = 0;
  bool has_changed_ = false;
  Statistics totals_;
};

}  // namespace megaloom::runtime
