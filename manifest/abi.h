#pragma once

// The records that the launcher and the kernel exchange. NVRTC compiles this too, and has no standard headers.

namespace megaloom::abi {

using u32 = unsigned int;
using u64 = unsigned long long;

// A block is its consumer warps, then the loader's. Kernels for more than 8 tokens fill the loader's warpgroup, and
// trade its registers to the consumers. In the wgmma family, those three warps are the feeders.
constexpr int kConsumerWarps = 8;
constexpr int kBlockThreads = 32 * (kConsumerWarps + 1);
constexpr int kFeeders = 96;
constexpr int kWideBlockThreads = kBlockThreads + kFeeders;

/// Fills the mailbox until a producer writes. No arithmetic yields it: it is a NaN that is not the canonical one.
constexpr u32 kPoison = 0xFFFFFFFF;
/// Counters lie a sector apart, so that polling one does not slow adding to its neighbour.
constexpr int kCounterWords = 8;

struct alignas(16) Operand {
  u64 address;
  u32 row_stride;  ///< bytes from one token to the next, or in a pool from one page; 0 for weights
  u32 polled;      ///< lies in the mailbox, so readers wait for the poison to go
};

/// Takes an operand's place. In bytes, for the pools of a layer's KV cache.
struct alignas(16) CacheStrides {
  u32 page;
  u32 token;
  u64 head;
};

/// What the copy engine needs to fetch a box of a bfloat16 matrix, 64 columns wide, into wgmma's swizzled layout.
/// Whatever lies outside the matrix reads as zeros.
struct MatrixView {
  u64 address;
  u32 row_stride;
  int rows;
  int columns;
  int box_rows;

  bool operator==(const MatrixView&) const = default;
};
/// The same in the device's own encoding.
struct alignas(64) TensorMap {
  u64 words[16];  // NOLINT(modernize-avoid-c-arrays)
};

/// An operator that has a grouping keeps its members, prefix sum, blocks and keys in its last operands.
constexpr int kGroupOperands = 4;

/// Its operands follow it: as many as the widest operator of the kernel has.
struct alignas(16) Operator {
  short tile;
  short task_tokens;  ///< if not 0, a task runs its tile for each of this many tokens, as far as the step has them
  int arguments[2];   // NOLINT(modernize-avoid-c-arrays)
  bool has_blocks;
  unsigned char slots;  ///< keys of one token
  unsigned char group_waits;
  unsigned char group_notifies;
};

struct alignas(16) Task {
  static constexpr int kEnd = -1;
  /// Stands for a ready queue. `at` holds its first counter, its first task and its size, and `id` how many of its
  /// tasks are ready from the start.
  static constexpr int kDrain = -2;
  static constexpr int kIdleKeys = 16;

  int op;
  int at[3];  // NOLINT(modernize-avoid-c-arrays)
  int id;
  int first_link;  ///< of its waits, notifies and gates, then of its operator's waits and notifies by group
  unsigned short waits;
  unsigned short notifies;
  unsigned short gates;
  unsigned short pushes_early : 1;
  unsigned short sends : 1;  ///< so it notifies on rank at[0]
  /// The next task of its queue is passed over while no sequence has more keys than this, in units of kIdleKeys.
  unsigned short next_idles_to : 14;
};

/// For an event per group, `counter` is the first group's, and `count` that of one block. For a gate, `count` is its
/// index.
struct alignas(8) Link {
  u32 counter;
  u32 count;
};

/// Counts and ranges that come from a table are those of one block.
struct alignas(16) Gate {
  enum Kind : u32 { kFixed, kAfterBlocks, kPerGroup, kSizes, kTrims };  // NOLINT(performance-enum-size)

  Kind kind;
  u32 count;
  u32 queue;  ///< its first counter
  u32 first_task;
  u32 tasks;
  u32 most_tasks;  ///< void ones included
};

/// A ready queue's counters. A head for each shard follows them, and then a word for each task that may be pushed.
enum QueueCounter : unsigned char { kQueueTail, kQueueStruckOff, kQueueHeads };

/// What a worker remembers from one step to the next.
struct alignas(8) WorkerState {
  u32 set;          ///< which half of the mailbox and the counters this step uses
  u32 last_tokens;  ///< rows of the other half that must be poisoned again
};

// NOLINTNEXTLINE(performance-enum-size)
enum StallKind : u32 { kNoStall, kCounterStall, kPayloadStall, kQueueStall, kRankStall };

/// The first wait that a worker gave up.
struct Stall {
  u32 kind;
  u32 sm;
  Task task;
  u32 subject;  ///< a counter, or an operand's index
  u32 expected;
  u32 actual;
};

/// What the host reads after its steps.
struct Alarms {
  enum Subject : u32 { kNothing, kIndex, kPosition, kSequence, kPage };  // NOLINT(performance-enum-size)

  u32 aborted;  ///< set by the first wait that times out; every other wait then gives up too
  /// The first input that was out of range.
  u32 bad_subject;
  int bad_row;
  int bad_value;
};

// Trace records. Each has one 64-bit reading of the clock; its other times are the low halves of later readings.

struct alignas(16) WarpTimes {
  u32 inputs_ready;
  u32 weights_ready;  ///< when the last page that the warp had to wait for landed
  u32 weight_wait;    ///< a duration
  u32 finished;
};

struct alignas(16) LoadTimes {
  u64 start;
  u32 end;
  u32 bytes;
  u32 stall_start;
  u32 stall;  ///< a duration
  u32 bytes_before_stall;
};

struct TaskTimes {
  struct alignas(8) Signal {
    u32 time;
    u32 worker;
  };

  u64 picked_up;
  Signal signal;
  LoadTimes load;
  WarpTimes warps[kConsumerWarps];  // NOLINT(modernize-avoid-c-arrays)
};

struct TraceBuffers {
  TaskTimes* tasks;  ///< by task id
  u64* worker_starts;
  u32* dropped;  ///< counts the tasks past the capacity
  int capacity;
};

/// How a row's next token is chosen. At temperature 0 it is the best one.
struct alignas(32) Sampling {
  float temperature;
  int top_k;    ///< 0 for all
  float top_p;  ///< 0 or 1 for all
  int position;
  u64 seed;

  // A caller's step leaves the rest undefined.
  static constexpr int kUnwanted = -2;
  int follower;    ///< within a prompt, the token whose log-probability is wanted; or -1; or kUnwanted for no logits
  short slot;      ///< -1 unless its request has more to say
  short logprobs;  ///< its place in their ring, or -1
};

/// A language model's inputs, with the ends of their ranges.
struct StepRows {
  int* token_ids;
  int* positions;
  int* sequences;
  u32 vocabulary;
  u32 context;
  u32 sequence_count;
  int window;  ///< the longest of any layer; 0 for all positions
};

struct PageTable {
  int* table;  ///< [sequence][page]: where each sequence keeps its KV rows
  int table_stride;
  int page_tokens;
  u32 pages;
};

/// Where a step finds a sequence's recurrent state, and where it leaves it. If they differ, the step can be repeated.
struct alignas(8) StateCopies {
  u32 read;
  u32 written;
};

struct Serving;

constexpr int kWaitShift = 16;

constexpr int kMostRanks = 8;

/// A rank's memory, as the others reach it.
struct Peer {
  u32* counters;
  u32* steps;  ///< [rank][kCounterWords]: the last step that each has begun. Then, for each worker, its own last
};

struct LaunchArgs {
  const void* operators;  ///< [operator][set], with their operands
  const Task* tasks;      ///< [turn][worker], then those of the ready queues
  const Link* links;
  const Gate* gates;
  const TensorMap* maps;
  int map_count;
  int queue_shards;
  int turns;
  int tokens;
  int sequence_tokens;  ///< of each sequence of a program's step
  StepRows rows;
  PageTable cache;
  PageTable window_cache;           ///< of the layers that have a window
  const StateCopies* state_copies;  ///< of each sequence. Without them, its id says where its one copy is
  bool checks_rows;
  bool skips_rows;  ///< rows may be marked as kUnwanted

  const Serving* serving;  ///< set if the serving loop's planner wrote the rows, or will
  u32 most_steps;          ///< if not 0, the launch plans up to so many steps itself
  int bucket;
  bool pauses_for_host;  ///< it ends whenever a request has ended, or needs a page

  int ring_pages;
  int pages_in_flight;

  WorkerState* states;
  u32* counters;  ///< [2][counter_count][kCounterWords]
  char* mailbox;  ///< [2][token][mailbox_row_bytes]
  u32 counter_count;
  u32 mailbox_row_bytes;
  u32 mailbox_swept_bytes;  ///< of each row; readers poison the rest
  u64 mailbox_set_bytes;

  u32 wait_limit;  ///< in units of 2^kWaitShift ns
  Alarms* alarms;
  Stall* stalls;  ///< one per worker

  TraceBuffers trace;  ///< only for a kernel compiled with tracing

  const Peer* peers;
  int rank;
  int workers;  ///< of this rank
};

/// The ranks of one GPU, each on the next run of blocks.
struct RankArgs {
  LaunchArgs of_rank[kMostRanks];  // NOLINT(modernize-avoid-c-arrays)
};

constexpr int kProbePages = 4;
constexpr int kProbePageBytes = 16384;

/// For the kernels that measure the card itself.
struct ProbeArgs {
  char* source;
  u32 turns;
};

}  // namespace megaloom::abi
