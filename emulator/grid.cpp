#include "emulator/grid.h"

#include <cstring>
#include <deque>
#include <utility>

#include "emulator/fiber.h"
#include "emulator/tensor_core.h"
#include "manifest/error.h"

namespace megaloom::emulator {
namespace {

using abi::u32;
constexpr std::size_t kStackBytes = std::size_t{128} * 1024;
/// Just short of a carry into the clock's high half, which traces must survive.
constexpr abi::u64 kEpochNs = (abi::u64{7} << 32) - 20'000;
/// While any thread can move, time only counts readings of the clock: so only a real hang times out.
constexpr abi::u64 kIdleTickNs = 2'000'000;
constexpr abi::u64 kLongestLaunchNs = 60'000'000'000;

constexpr std::array<char, 16> kZeros{};

struct Warp;
struct Block;
struct Barrier;

struct Copy {
  void* destination;
  const void* source;
  u32 bytes;
};

/// Copies that land together, and then count as bytes or as one arrival.
struct Delivery {
  std::vector<Copy> copies;
  Barrier* barrier;
  bool arrives;
};

struct Thread {
  ThreadState state;
  Warp* warp;
  Block* block;
  std::vector<Copy> copies;
  std::vector<WgmmaLane> products;
  std::vector<std::vector<WgmmaLane>> committed_products;
  std::unique_ptr<Fiber> fiber;
  bool needs_fence = false;
};

using Sleepers = std::vector<Thread*>;

struct Meeting {
  int arrived = 0;
  int round = 0;
  Sleepers sleepers;
};

struct Warp {
  Sleepers ready;
  Meeting meeting;
  // By the parity of the meeting: a fast lane writes for the next one while a slow lane still reads.
  std::array<std::array<u32, 32>, 2> shuffled;
  std::array<std::array<MmaLane, 32>, 2> multiplied;
};

struct Barrier {
  int arrivals = 0;
  int missing = 0;
  std::int64_t missing_bytes = 0;
  u32 parity = 0;
  Sleepers sleepers;
  const Thread* last_arrival = nullptr;
};

struct alignas(128) SharedLine {
  std::array<char, 128> bytes;
};

struct Block {
  std::vector<SharedLine> shared;
  std::array<Warp, abi::kWideBlockThreads / 32> warps;
  Meeting consumers;
  Meeting consumers_and_feeders;
  Meeting everyone;
  std::vector<Delivery> deliveries;
};

/// The blocks that are resident together.
class Wave final : public Machine {
 public:
  Wave(const GridShape& shape, int first_block, const Kernel& kernel, std::mt19937& random, Stacks& stacks)
      : random_(random),

        block_threads_(shape.threads),
        blocks_(std::min(shape.resident_blocks, shape.blocks - first_block)) {
    for (int index = 0; index < std::ssize(blocks_); ++index) {
      Block& block = blocks_[index];
      block.shared.resize((shape.shared_bytes + sizeof(SharedLine) - 1) / sizeof(SharedLine));
      for (SharedLine& line : block.shared) line.bytes.fill(-1);
      for (int lane = 0; lane < block_threads_; ++lane) {
        if (stacks.size() == threads_.size()) stacks.emplace_back(new char[kStackBytes]);
        // Stacks that all end on a page boundary would fight over a few cache sets.
        const std::span stack(stacks[threads_.size()].get(), kStackBytes - threads_.size() % 61 * 64);
        Thread& created = threads_.emplace_back();
        const int own_blocks = shape.blocks / shape.launches;
        created.block = &block;
        created.state = {lane, (first_block + index) % own_blocks, own_blocks,
                         reinterpret_cast<char*>(block.shared.data())};
        created.warp = &block.warps[lane / 32];
        created.fiber = std::make_unique<Fiber>(
            stack, [this, &kernel, launch = (first_block + index) / own_blocks] { kernel(*this, launch); });
        created.warp->ready.push_back(&created);
      }
    }
    alive_ = ready_ = static_cast<int>(threads_.size());
  }

  void run() {
    while (alive_ > 0) {
      // Bursts of very different lengths let one block, or one warp, get far ahead of the others.
      Block& block = blocks_[draw(blocks_.size())];
      for (int turns = 1 << draw(8); turns > 0; --turns) {
        if (!block.deliveries.empty() && draw(4) == 0) land(block);
        run_warp(block.warps[draw(block_threads_ / 32)], 1 << draw(10));
      }
      if (ready_ == 0 && deliveries_ == 0 && alive_ > 0) let_time_pass();
    }
  }

  void sync(Scope scope) override {
    if (scope == Scope::kWarp) return meet(running_->warp->meeting, 32);
    if (scope == Scope::kConsumers)
      return meet(own_block().consumers, std::min(block_threads_, abi::kBlockThreads) - 32);
    if (scope == Scope::kBlock) return meet(own_block().everyone, block_threads_);
    meet(own_block().consumers_and_feeders, block_threads_ - 32);
  }

  u32 shuffle_xor(u32 value, int lanes) override {
    Warp& warp = *running_->warp;
    auto& values = warp.shuffled[warp.meeting.round % 2];
    values[own_lane()] = value;
    meet(warp.meeting, 32);
    return values[own_lane() ^ lanes];
  }

  void mma(float* sums, const u32* a, u32 b0, u32 b1) override {
    Warp& warp = *running_->warp;
    auto& lanes = warp.multiplied[warp.meeting.round % 2];
    MmaLane& mine = lanes[own_lane()];
    mine = {{a[0], a[1], a[2], a[3]}, {b0, b1}, {sums[0], sums[1], sums[2], sums[3]}};
    if (warp.meeting.arrived == 31) multiply_accumulate(lanes);
    meet(warp.meeting, 32);
    std::memcpy(sums, mine.sums.data(), sizeof mine.sums);
  }

  void wgmma(float* sums, const u32* a, const WgmmaOperand& b) override {
    Warp& warp = *running_->warp;
    auto& lanes = warp.multiplied[warp.meeting.round % 2];
    lanes[own_lane()].a = {a[0], a[1], a[2], a[3]};
    meet(warp.meeting, 32);
    running_->products.emplace_back(lanes, own_lane(), sums, b);
  }

  void wgmma(float* sums, const char* upper, const char* lower, const WgmmaOperand& b) override {
    running_->products.emplace_back(std::array{upper, lower}, own_lane(), sums, b);
  }

  void wgmma_commit() override { running_->committed_products.push_back(std::exchange(running_->products, {})); }

  void wgmma_await(int pending_groups) override {
    for (auto& groups = running_->committed_products; std::ssize(groups) > pending_groups;
         groups.erase(groups.begin())) {
      for (WgmmaLane& product : groups.front()) product();
    }
  }

  void barrier_init(void* barrier, int arrivals) override {
    *static_cast<Barrier**>(barrier) = &barriers_.emplace_back(Barrier{arrivals, arrivals});
  }

  void barrier_arrive(void* barrier, u32 expected_bytes) override {
    Barrier& state = **static_cast<Barrier**>(barrier);
    if (--state.missing < 0) fault("too many arrivals at a barrier");
    state.missing_bytes += expected_bytes;
    state.last_arrival = running_;
    complete_if_due(state);
  }

  bool barrier_try_wait(void* barrier, u32 parity) override {
    Barrier& state = **static_cast<Barrier**>(barrier);
    if (state.parity == parity) sleep(state.sleepers);
    return barrier_test(barrier, parity);
  }

  bool barrier_test(void* barrier, u32 parity) override {
    const Barrier& state = **static_cast<Barrier**>(barrier);
    if (state.parity == parity) return false;
    running_->needs_fence |= state.last_arrival != nullptr && state.last_arrival != running_;
    return true;
  }

  void fence_async() override { running_->needs_fence = false; }

  void bulk_copy(void* destination, const void* source, u32 bytes, void* barrier) override {
    send_bulk({{destination, source, bytes}}, barrier);
  }

  void copy_box(char* destination, const abi::MatrixView& matrix, int row, int column, void* barrier) override {
    std::vector<Copy> copies;
    for (int line = 0; line < matrix.box_rows; ++line) {
      for (int piece = 0; piece < 8; ++piece) {
        char* const place = destination + 128 * line + 16 * (piece ^ line % 8);
        const int first = column + 8 * piece;
        const u32 bytes = row + line < matrix.rows ? 2 * std::clamp(matrix.columns - first, 0, 8) : 0;
        const abi::u64 source = matrix.address + abi::u64{matrix.row_stride} * (row + line) + 2 * first;
        if (bytes > 0) copies.push_back({place, reinterpret_cast<const void*>(source), bytes});
        if (bytes < 16) copies.push_back({place + bytes, kZeros.data(), 16 - bytes});
      }
    }
    send_bulk(std::move(copies), barrier);
  }

  void copy_async(void* destination, const void* source) override {
    std::memset(destination, 0xFF, 16);
    running_->copies.push_back({destination, source != nullptr ? source : kZeros.data(), 16});
  }

  void barrier_arrive_after_copies(void* barrier) override {
    send({std::exchange(running_->copies, {}), *static_cast<Barrier**>(barrier), true});
  }

  void await_store() override { sleep(pollers_); }
  void announce_store() override { wake(pollers_); }
  abi::u64 now_ns() override { return kEpochNs + ++now_ns_; }

  void fault(const char* cause) override {
    fault_ =
        std::string(cause) + " in block " + std::to_string(thread->block) + ", thread " + std::to_string(thread->index);
    running_->fiber->pause();
  }

 private:
  int draw(std::size_t bound) { return static_cast<int>(random_() % bound); }
  Block& own_block() { return *running_->block; }
  [[nodiscard]] int own_lane() const { return thread->index % 32; }

  void run_warp(Warp& warp, int switches) {
    if (warp.ready.empty()) return;
    std::swap(warp.ready.back(), warp.ready[draw(warp.ready.size())]);
    for (; switches > 0 && !warp.ready.empty(); --switches) {
      running_ = warp.ready.back();
      warp.ready.pop_back();
      --ready_;
      thread = &running_->state;
      running_->fiber->resume();
      if (running_->fiber->finished()) --alive_;
      if (!fault_.empty()) throw Error(Failure::kFault, "the emulated kernel failed: " + fault_);
    }
  }

  void sleep(Sleepers& sleepers) {
    sleepers.push_back(running_);
    running_->fiber->pause();
  }

  void wake(Sleepers& sleepers) {
    for (Thread* sleeper : sleepers) sleeper->warp->ready.push_back(sleeper);
    ready_ += static_cast<int>(sleepers.size());
    sleepers.clear();
  }

  void meet(Meeting& meeting, int parties) {
    if (++meeting.arrived < parties) return sleep(meeting.sleepers);
    meeting.arrived = 0;
    ++meeting.round;
    wake(meeting.sleepers);
  }

  void complete_if_due(Barrier& barrier) {
    if (barrier.missing != 0 || barrier.missing_bytes != 0) return;
    barrier.missing = barrier.arrivals;
    barrier.parity ^= 1;
    wake(barrier.sleepers);
  }

  void send(Delivery delivery) {
    own_block().deliveries.push_back(std::move(delivery));
    ++deliveries_;
  }

  void send_bulk(std::vector<Copy> copies, void* barrier) {
    if (running_->needs_fence) fault("a bulk copy follows a barrier with no fence between them");
    // Whoever still reads these bytes, or reads them early, gets NaNs.
    for (const Copy& copy : copies) std::memset(copy.destination, 0xFF, copy.bytes);
    send({std::move(copies), *static_cast<Barrier**>(barrier), false});
  }

  void land(Block& block) {
    std::swap(block.deliveries.back(), block.deliveries[draw(block.deliveries.size())]);
    const auto [copies, barrier, arrives] = std::move(block.deliveries.back());
    block.deliveries.pop_back();
    --deliveries_;
    for (const Copy& copy : copies) std::memcpy(copy.destination, copy.source, copy.bytes);
    if (arrives) {
      --barrier->missing;
    } else {
      for (const Copy& copy : copies) barrier->missing_bytes -= copy.bytes;
    }
    complete_if_due(*barrier);
  }

  void let_time_pass() {
    now_ns_ += kIdleTickNs;
    wake(pollers_);
    for (Barrier& barrier : barriers_) wake(barrier.sleepers);
    if (ready_ == 0 || now_ns_ > kLongestLaunchNs) {
      throw Error(Failure::kFault, "the emulated kernel deadlocked in a wait with no bound");
    }
  }

  std::mt19937& random_;

  int block_threads_;
  std::vector<Block> blocks_;
  std::deque<Barrier> barriers_;
  std::deque<Thread> threads_;
  Sleepers pollers_;
  Thread* running_ = nullptr;
  int alive_ = 0;
  int ready_ = 0;
  int deliveries_ = 0;
  abi::u64 now_ns_ = 0;
  std::string fault_;
};

}  // namespace

void run_grid(const GridShape& shape, const Kernel& kernel, std::mt19937& random, Stacks& stacks) {
  for (int first = 0; first < shape.blocks; first += shape.resident_blocks) {
    Wave(shape, first, kernel, random, stacks).run();
  }
}

}  // namespace megaloom::emulator
