#pragma once

#include <vector>

#include "core/ir/event_tensor.h"
#include "core/ir/pools.h"

namespace megaloom {

/// How the tasks reach the GPU. All but the first are baselines.
enum class LaunchMode : std::uint8_t {
  kMegakernel,  ///< one kernel, ordered by event tensors
  kBarriers,    ///< one kernel, with a grid barrier between operators
  kGraph,       ///< a kernel per operator in a CUDA graph, with programmatic dependent launch
};

using TaskId = int;
using EventId = int;
using GateId = int;

/// A task past the step's real batch computes nothing, but waits and notifies all the same: so counts never change.
struct Task {
  int grid = 0;
  Coordinates at{};
  std::vector<EventId> waits;
  std::vector<EventId> notifies;
  std::vector<GateId> gates;  ///< that it arrives at
};

struct Event {
  int tensor = 0;                   ///< index of its event tensor
  int index = 0;                    ///< within that tensor
  int count = 0;                    ///< notifications that fire it
  std::vector<Interval> consumers;  ///< ranges of tasks

  /// In the order of the tasks.
  void add_consumer(TaskId task) {
    if (consumers.empty() || consumers.back().end != task) consumers.push_back({task, task});
    ++consumers.back().end;
  }
};

/// Counts arrivals, and whoever makes the last pushes its tasks onto a ready queue. A gate orders claims and nothing
/// else: its tasks still wait on their events.
struct Gate {
  enum class Kind : std::uint8_t {
    kFixed,
    kAfterBlocks,  ///< awaits the tasks of a grid of blocks that are not void
    kPerGroup,     ///< a gate per group: awaits that group's blocks, and releases its range of the prefix sum
    kSizes,        ///< awaits the finished table; releases the tasks that are not void, and strikes off the others
    kTrims,        ///< the same, but leaves the releasing to a gate per group
  };

  Kind kind = Kind::kFixed;
  int queue = 0;
  int count = 0;  ///< of the tasks that may arrive
  std::vector<TaskId> tasks;

  [[nodiscard]] bool needs_table() const { return kind == Kind::kSizes || kind == Kind::kTrims; }
};

struct DynamicSchedule {
  /// Each ready queue serves the tasks of some consecutive grids. Those that no gate holds are ready from the start.
  std::vector<Interval> queues;
  std::vector<Gate> gates;
  int shards = 1;
  bool early_push = false;  ///< a task arrives at its gates when it starts, not when it ends
};

/// In a worker's queue, a negative entry says: claim from this ready queue until it is spent.
constexpr TaskId drain_entry(int queue) { return ~queue; }
constexpr int drained_queue(TaskId entry) { return ~entry; }

enum class Space : std::uint8_t {
  kNone,  ///< fused away
  kWeights,
  kCache,
  kExchange,   ///< inputs and outputs
  kWorkspace,  ///< activations ordered by counters; they share memory
  kMailbox,    ///< payloads of in-data events: token-major, two sets, poisoned again by the next step
};

struct Placement {
  Space space = Space::kNone;
  int64_t offset = 0;
  int64_t row_stride = 0;  ///< bytes from one token to the next
};

struct MemoryLayout {
  std::vector<Placement> tensors;
  int64_t weight_bytes = 0;
  int64_t cache_bytes_per_token = 0;
  int64_t exchange_bytes = 0;
  int64_t workspace_bytes = 0;
  int64_t mailbox_row_bytes = 0;
  /// The start of a row, which every step poisons. The rest is large and seldom written, so its readers do.
  int64_t mailbox_swept_bytes = 0;
};

/// A worker's shared memory: control block, tile scratch, then the ring.
struct SharedLayout {
  static constexpr int64_t kPlannerBytes = 2176;  ///< the serving loop's scratch
  static constexpr int kMaxRingPages = 14;

  int64_t operands = 0;  ///< that the control block holds for each task in hand
  int64_t places = 0;    ///< of tokens, which it holds too
  int64_t scratch_bytes = 0;
  int64_t page_bytes = 0;
  int ring_pages = 0;
  int pages_in_flight = 0;

  [[nodiscard]] int64_t control_bytes() const { return round_up(920 + 8 * places + 96 * operands, 1024); }
  [[nodiscard]] int64_t bytes() const { return control_bytes() + scratch_bytes + page_bytes * ring_pages; }
};

/// Everything that the compiler decided. The first half is symbolic; tasks and events are it at the target's bounds.
struct Plan {
  Target target;
  std::vector<Knob> knobs;
  LaunchMode mode = LaunchMode::kMegakernel;
  TileTraits tiles;
  Ranks ranks;
  int transfer_workers = 0;  ///< of each rank, which only send
  int kv_page_tokens = 0;
  Graph graph;
  std::vector<TaskGrid> grids;  ///< one per node
  std::vector<EventTensor> event_tensors;

  std::vector<Task> tasks;  ///< in dependency order
  std::vector<Event> events;
  std::vector<std::vector<TaskId>> queues;  ///< one per worker of a rank
  DynamicSchedule dynamic;
  MemoryLayout memory;
  SharedLayout shared;
  /// The target's routing: for each tensor of keys, [token, slot].
  std::map<TensorId, std::vector<int>> keys;

  [[nodiscard]] Lowering lowering(EventId event) const { return event_tensors[events[event].tensor].lowering; }
  [[nodiscard]] bool is_grouped(EventId event) const {
    return static_cast<bool>(event_tensors[events[event].tensor].grouping);
  }
  /// Whether the loader's warpgroup gives most of its registers to the consumers.
  [[nodiscard]] bool trades_registers() const {
    return target.arch.trades_registers && (tiles.is_wide() || target.batch > kMmaTokens);
  }
  /// The ready queue of a task, or -1 for a static one.
  [[nodiscard]] int ready_queue_of(TaskId task) const;
  /// Under the target's routing: the rows of each group, and the group of each block.
  [[nodiscard]] std::vector<int> loads(const Grouping& grouping) const;
  [[nodiscard]] std::vector<int> block_groups(const Grouping& grouping) const;
  /// Every knob with the value that it took: compiling with these gives this plan again.
  [[nodiscard]] Knobs chosen_knobs() const;
  /// Those that are not at their default. They give this plan again too, until the defaults change.
  [[nodiscard]] Knobs changed_knobs() const;
  /// Bytes that each task's loader streams.
  [[nodiscard]] std::vector<int64_t> streamed_bytes() const;
  /// Whether a decoder's products are so small that their weights wait in the ring, and yet fill large pages. Its time
  /// is then that of hops and of handshakes, which like few, large pages and little in flight.
  [[nodiscard]] bool is_bound_by_latency() const;

  // These count all the ranks of one GPU.

  /// Bytes that a step cannot avoid reading: every weight that its routing touches and the live KV cache, once. A
  /// recurrent state counts twice, since it is written too.
  [[nodiscard]] int64_t floor_bytes() const;
  [[nodiscard]] int64_t activation_bytes() const;
  /// The weights and a cache, which all plans of a model share.
  [[nodiscard]] int64_t resident_bytes(const CacheSize& cache) const;
  /// All device memory for the target's batch and context.
  [[nodiscard]] int64_t device_bytes() const;
};

}  // namespace megaloom
