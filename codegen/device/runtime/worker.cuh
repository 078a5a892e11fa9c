#pragma once

// The skeleton of every kernel: one block per SM, a loader and eight consumer warps. A tile supplies
// `compute(Consumer&)` and, if it streams anything, `load(Loader&)`. It never touches a queue or an event.

#include "codegen/device/runtime/consumer.cuh"
#include "codegen/device/runtime/loader.cuh"
#include "codegen/device/serving/draft_planner.cuh"
#include "codegen/device/serving/planner.cuh"

namespace megaloom::device {

constexpr int kTradedRegisters = kWide ? 48 : 56;         // feeders need more than a loader
constexpr bool kIsFullBlock = kWide || kTradesRegisters;  // it has the three warps after the loader's

MEGALOOM_DEVICE void init_barriers() {
  const int index = thread_index();
  if (index < kMaxRingPages) {
    barrier_init(control().page_full[index], kLoaders);
    barrier_init(control().page_empty[index], kConsumerWarps);
  }
  if (index < kTaskSlots) {
    barrier_init(control().slot_full[index], 1);
    barrier_init(control().slot_empty[index], 1);
  }
  if (kWide && index < kMaxStages) {
    barrier_init(control().stage_full[index], kFeeders);
    barrier_init(control().stage_empty[index], kConsumerWarps);
  }
  if (index == 0) barrier_init(control().step_begun, 1);
  if (index < kMaxRingPages) fence_copy_engine();
  sync_block();
}

/// Steps alternate between two sets of counters and mailbox rows. Each clears the set of the next while its own first
/// weights are on their way, so no step needs a memset.
MEGALOOM_DEVICE void prepare_next_step(const LaunchArgs& args, WorkerState state, int tokens) {
  const u32 next = state.set ^ 1;
  const u32 first = worker_index(args) * kConsumers + thread_index();
  const u32 stride = worker_count(args) * kConsumers;
  for (u32 counter = first; counter < args.counter_count; counter += stride) {
    u32* words = args.counters + static_cast<u64>(next * args.counter_count + counter) * kCounterWords;
    if constexpr (kDynamic) {
      for (int half = 0; half < 2; ++half)
        reinterpret_cast<Words<4>*>(words)[half] = {};  // ready queues use every word
    } else {
      words[0] = 0;
    }
  }
  auto* vectors = reinterpret_cast<Words<4>*>(args.mailbox + next * args.mailbox_set_bytes);
  const u32 swept = args.mailbox_swept_bytes / 16;
  for (u32 vector = first; vector < state.last_tokens * swept; vector += stride) {
    vectors[vector / swept * (args.mailbox_row_bytes / 16) + vector % swept] = {kPoison, kPoison, kPoison, kPoison};
  }
  if (thread_index() == 0) args.states[worker_index(args)] = {next, static_cast<u32>(tokens)};
}

/// A rank that has begun this step has ended the last: it reads nothing that we may send, and its events are clear.
MEGALOOM_DEVICE void await_ranks(const LaunchArgs& args) {
  u32* const steps = args.peers[args.rank].steps;
  u32& own = steps[kMostRanks * kCounterWords + worker_index(args)];
  const u32 step = own + 1;
  if (const int other = thread_index(); other < kRanks) {
    if (worker_index(args) == 0) increment_on_peer(args.peers[other].steps + args.rank * kCounterWords);
    for (Patience patience; static_cast<int>(load_acquire(steps + other * kCounterWords) - step) < 0;) {
      if (!patience.exhausted(args)) continue;
      record_stall(args, {}, kRankStall, other, step, 0);
      break;
    }
  }
  sync_consumers();
  if (thread_index() == 0) own = step;
}

/// The serving loop's barrier between steps. Every worker reports to the first, which plans the step and answers with
/// a ticket: the step's number, and its tokens in the low half. So one step's end orders all of the next.
template <class StepPlanner>
MEGALOOM_DEVICE void agree_on_step(const LaunchArgs& args, u32 step) {
  ServingState& state = *args.serving->state;
  sync_consumers();
  if (thread_index() == 0) increment_release(&state.arrivals);
  if (block_index() == 0) {
    StepPlanner planner(args);
    for (Patience patience; thread_index() == 0 && load_acquire(&state.arrivals) != step * block_count();) {
      if (patience.exhausted(args)) break;
    }
    sync_consumers();
    const int tokens = planner.plan_step(step <= args.most_steps, args.pauses_for_host && step > 1);
    if (thread_index() == 0) store_release(&state.ticket, step << 16 | tokens);
  }
  if (thread_index() != 0) return;
  u32 tokens = 0;
  for (Patience patience;;) {
    const u32 ticket = load_acquire(&state.ticket);
    if (ticket >> 16 == step % 0x10000) tokens = ticket % 0x10000;
    if (ticket >> 16 == step % 0x10000 || patience.exhausted(args)) break;
  }
  control().step_tokens = static_cast<int>(tokens);
  barrier_arrive(control().step_begun);
}

MEGALOOM_DEVICE bool plans_steps(const LaunchArgs& args) { return kDecoder && kRanks == 1 && args.most_steps > 0; }

/// Comes after the step, and from the last SM down, so that it delays nothing.
MEGALOOM_DEVICE void check_rows(const LaunchArgs& args) {
  if (!kDecoder || !args.checks_rows) return;
  MEGALOOM_NO_UNROLL
  for (int row = worker_count(args) - 1 - worker_index(args); row < args.tokens; row += worker_count(args))
    check_row(args, row, kConsumers);
}

/// The tokens of a step, counted from 1, or 0 when the launch is over.
MEGALOOM_DEVICE int begin_step(const LaunchArgs& args, u32 step) {
  if (!plans_steps(args)) return step == 1 ? args.tokens : 0;
  await_barrier(args, control().step_begun, (step - 1) % 2);
  return control().step_tokens;
}

template <class Tiles>
MEGALOOM_DEVICE void run_megakernel(const LaunchArgs& args) {
  ConsumerTracer::start_worker(args);
  WorkerState state = args.states[worker_index(args)];
  // For Blackwell, ptxas spills what is held across the trade in registers.
  constexpr bool kParksState = kWide && kTradesRegisters && !kHasWgmma;
  if (kParksState && thread_index() == 0) control().first_state = state;
  init_barriers();
  if (thread_index() < kConsumers) {
    if constexpr (kTradesRegisters) take_registers<kTradedRegisters>();
    if constexpr (kParksState) state = control().first_state;
    Consumer consumer(args);
    for (u32 step = 1;; ++step) {
      if (plans_steps(args))
        kMakesDrafts ? agree_on_step<DraftPlanner>(args, step) : agree_on_step<Planner>(args, step);
      const int tokens = begin_step(args, step);
      if (tokens == 0) break;
      prepare_next_step(args, state, tokens);
      if constexpr (kRanks > 1) await_ranks(args);
      consumer.run_queue<Tiles>(state.set, tokens);
      state = {state.set ^ 1, static_cast<u32>(tokens)};
    }
    dismiss_feeders();
    check_rows(args);
  } else {
    if constexpr (kTradesRegisters) give_up_registers<kTradedRegisters>();
    if (kIsFullBlock && thread_index() >= kBlockThreads) return Feeder(args).serve<Tiles>();
    if (kLoaders == 1 && !is_elected()) return;
    if constexpr (kParksState) state = control().first_state;
    Loader loader(args);
    for (u32 step = 1;; ++step, state.set ^= 1) {
      const int tokens = begin_step(args, step);
      if (tokens == 0) return;
      fence_copy_engine();  // ordinary stores wrote the KV rows of earlier steps
      loader.run_queue<Tiles>(state.set, tokens);
    }
  }
}

template <class Tile>
struct SoleOperator {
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
    if constexpr (kTradesRegisters) take_registers<kTradedRegisters>();
    await_previous_kernel();
    Consumer(args).run_queue<SoleOperator<Tile>>(0, args.tokens);
    dismiss_feeders();
    check_rows(args);
  } else {
    if constexpr (kTradesRegisters) give_up_registers<kTradedRegisters>();
    if (kIsFullBlock && thread_index() >= kBlockThreads) return Feeder(args).serve<SoleOperator<Tile>>();
    if (kLoaders == 1 && !is_elected()) return;
    Loader(args).run_queue<SoleOperator<Tile>>(0, args.tokens);
  }
}

}  // namespace megaloom::device
