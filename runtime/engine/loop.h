#pragma once

#include "manifest/serving_abi.h"
#include "runtime/engine/pages.h"
#include "runtime/model.h"

namespace megaloom::runtime {

/// The host's end of the serving loop: slots to put requests in, and a ring of reports. A persistent kernel takes step
/// after step within one launch, and returns only to change bucket or when it has nothing to run. With ranks or
/// launch=graph, the same planner is launched between steps. A drafter's kernel takes turns with the model's, in
/// launches that are queued ahead: each finds out for itself whether its turn has come.
class Loop {
 public:
  Loop(Model& model, int slots, std::int64_t most_positions);
  /// Cancels what runs, and waits for the device.
  ~Loop();
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;

  // A slot is vacant from its last report on. These take effect at the next step.
  void place(int slot, const abi::Request& request, std::span<const int> tokens, const std::map<int, float>& biases,
             const PageAllocator::Lease& lease);
  void extend(int slot, const PageAllocator::Lease& lease);
  void cancel(int slot);

  using Reader = std::function<void(const abi::Report& report, std::span<const abi::Logprobs> logprobs)>;
  void read_reports(const Reader& read);

  /// Whether a launch has not been waited for.
  [[nodiscard]] bool is_launched() const { return is_launched_; }
  /// Whether it is still under way. This and `wait` throw if it hung.
  bool is_running();
  void wait();
  void launch(unsigned most_steps, bool pauses_for_host);
  /// That of the last launch.
  [[nodiscard]] Team& bucket() const { return model_.buckets()[bucket_]; }

 private:
  [[nodiscard]] abi::Channel& channel() const { return *static_cast<abi::Channel*>(channel_.get()); }
  [[nodiscard]] bool plans_on_device() const { return model_.ranks() == 1 && bucket().manifest().persistent; }
  void give_order(int slot, abi::u32 flags, const PageAllocator::Lease& lease, std::size_t old_pages);
  abi::Speculation open_speculation(Device& device);
  void enqueue_loop(bool is_drafter, unsigned most_steps, bool pauses_for_host);
  int plan_on_every_rank(bool may_go_on);

  Model& model_;
  abi::Serving common_;
  std::shared_ptr<void> channel_;
  std::shared_ptr<void> tokens_;
  std::shared_ptr<void> pages_;
  std::shared_ptr<void> window_pages_;
  std::deque<Buffer> buffers_;
  std::vector<const abi::Serving*> servings_;  ///< of each rank
  const abi::Serving* drafter_serving_ = nullptr;
  int bucket_ = 0;
  Team* launched_drafter_ = nullptr;
  bool is_launched_ = false;
};

}  // namespace megaloom::runtime
