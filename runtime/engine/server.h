#pragma once

#include <array>
#include <deque>
#include <optional>

#include "manifest/serving_abi.h"
#include "runtime/kernel/launcher.h"

namespace megaloom::runtime {

/// The host's side of the serving loop. The device takes step after step within one launch, admitting and retiring
/// requests itself, and returns only to change bucket or when it is idle. Use it from one thread.
class Server {
 public:
  using RequestId = std::int64_t;

  struct Request {
    std::string name;  ///< for errors
    std::vector<int> prompt;
    int new_tokens = 1;
    abi::Sampling sampling = {0, 0, 1};
    bool ignores_stops = false;

    [[nodiscard]] std::int64_t positions() const { return std::ssize(prompt) + new_tokens - 1; }
    /// Refuses what no kernel could serve over this cache.
    void check(const CacheView& cache, int vocabulary) const;
  };

  struct Output {
    RequestId request;
    int token;  ///< -1 if there is none, as with a cancellation
    abi::Finish finish;
    int row;  ///< of the logits of the step that made it
  };

  /// `buckets` are persistent kernels of one model over `cache`, smallest first; the largest must take chunks. All of
  /// them must outlive the server.
  Server(Device& device, const CacheView& cache, std::vector<Launcher*> buckets, int vocabulary,
         const std::vector<int>& stop_tokens);
  /// Cancels what is left, and waits for the device.
  ~Server();
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  /// Refuses a request that could never run. Any other waits until there is room for it.
  RequestId submit(Request request);
  /// The request still gets a last output. One that has ended is ignored.
  void cancel(RequestId id);
  [[nodiscard]] bool busy() const { return unfinished_ > 0; }

  /// Passes on what the device has produced, and starts it again if it has returned. Does not wait. A launch takes at
  /// most `most_steps`; with 1, `rows` are those of the outputs' step for as long as `deliver` runs.
  void poll(const std::function<void(const Output&)>& deliver, unsigned most_steps = ~0U);

  [[nodiscard]] Launcher::Rows rows(const std::string& output) const { return buckets_[bucket_]->rows(output); }
  [[nodiscard]] int launches() const { return launches_; }
  /// Waits for the device to return.
  [[nodiscard]] int free_pages() const;

 private:
  struct Waiting {
    RequestId id;
    Request request;
  };

  [[nodiscard]] std::vector<abi::Serving> describe_buckets(int stop_count) const;
  [[nodiscard]] abi::HostQueue& host() const { return *static_cast<abi::HostQueue*>(host_.get()); }
  void hand_over();
  void drain(const std::function<void(const Output&)>& deliver);

  Device& device_;
  const CacheView& cache_;
  std::vector<Launcher*> buckets_;
  int vocabulary_;
  std::shared_ptr<void> host_;
  std::shared_ptr<void> prompts_;
  Buffer state_;
  Buffer free_pages_;
  Buffer stop_tokens_;
  Buffer views_;

  std::deque<Waiting> waiting_;  ///< for an entry of the host queue
  std::deque<RequestId> cancelled_early_;
  std::array<std::optional<RequestId>, abi::kEntries> entries_;
  RequestId next_id_ = 0;
  std::int64_t unfinished_ = 0;
  int bucket_ = 0;
  int launches_ = 0;
  bool launched_ = false;
  bool single_steps_ = false;
};

}  // namespace megaloom::runtime
