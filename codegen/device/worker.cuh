#pragma once

// The skeleton of every kernel: one block per SM, a loader and eight consumer warps. A tile supplies
// `compute(Consumer&)` and, if it streams anything, `load(Loader&)`. It never touches a queue or an event.

#include "codegen/device/consumer.cuh"
#include "codegen/device/loader.cuh"

namespace megaloom::device {

MEGALOOM_DEVICE void init_barriers() {
  const int index = thread_index();
  if (index < kMaxRingPages) {
    barrier_init(control().page_full[index], 1);
    barrier_init(control().page_empty[index], kConsumerWarps);
  }
  if (index < kTaskSlots) {
    barrier_init(control().slot_full[index], 1);
    barrier_init(control().slot_empty[index], 1);
  }
  if (index < kMaxRingPages) fence_copy_engine();
  sync_block();
}

/// Steps alternate between two sets of counters and mailbox rows. Each clears the set of the next while its own first
/// weights are on their way, so no step needs a memset.
MEGALOOM_DEVICE void prepare_next_step(const LaunchArgs& args, WorkerState state) {
  const u32 next = state.set ^ 1;
  const u32 first = block_index() * kConsumers + thread_index();
  const u32 stride = block_count() * kConsumers;
  for (u32 counter = first; counter < args.counter_count; counter += stride) {
    args.counters[static_cast<u64>(next * args.counter_count + counter) * kCounterWords] = 0;
  }
  auto* vectors = reinterpret_cast<Words<4>*>(args.mailbox + next * args.mailbox_set_bytes);
  for (u32 vector = first; vector < state.last_tokens * (args.mailbox_row_bytes / 16); vector += stride) {
    vectors[vector] = {kPoison, kPoison, kPoison, kPoison};
  }
  if (thread_index() == 0) args.states[block_index()] = {next, static_cast<u32>(args.tokens)};
}

template <class Tiles>
MEGALOOM_DEVICE void run_megakernel(const LaunchArgs& args) {
  ConsumerTracer::start_worker(args);
  const WorkerState state = args.states[block_index()];
  init_barriers();
  if (thread_index() < kConsumers) {
    prepare_next_step(args, state);
    Consumer(args, state.set).run_queue<Tiles>();
  } else if (thread_index() == kConsumers) {
    fence_copy_engine();  // ordinary stores wrote the KV rows of earlier steps
    Loader(args, state.set).run_queue<Tiles>();
  }
}

template <class Tile>
struct OneTile {
  template <class Role>
  static MEGALOOM_DEVICE void dispatch(int /*tile*/, Role& role) {
    role.template run<Tile>();
  }
};

/// One operator of the kernel-per-operator baseline. Its loader starts while the previous kernel still runs.
template <class Tile>
MEGALOOM_DEVICE void run_operator(const LaunchArgs& args) {
  allow_next_kernel();
  init_barriers();
  if (thread_index() < kConsumers) {
    await_previous_kernel();
    Consumer(args, 0).run_queue<OneTile<Tile>>();
  } else if (thread_index() == kConsumers) {
    Loader(args, 0).run_queue<OneTile<Tile>>();
  }
}

}  // namespace megaloom::device
