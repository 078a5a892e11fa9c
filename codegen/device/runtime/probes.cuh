#pragma once

// Reads memory as fast as the card can, and does nothing else: the rate behind the floor.

#include "codegen/device/arch/primitives.cuh"

namespace megaloom::device {

MEGALOOM_KERNEL(megaloom_read_probe, ProbeArgs) {
  if (thread_index() >= kLoaders) return;
  auto* landed = reinterpret_cast<Barrier*>(shared_memory() + kProbePages * kProbePageBytes);
  for (int slot = thread_index(); slot < kProbePages; slot += kLoaders) barrier_init(landed[slot], kLoaders);
  if constexpr (kLoaders > 1) sync_warp();
  fence_copy_engine();
  for (u32 turn = 0; turn < args.turns + kProbePages; ++turn) {
    const u32 slot = turn % kProbePages;
    for (u32 polls = 0; turn >= kProbePages && !barrier_try_wait(landed[slot], (turn / kProbePages - 1) % 2);) {
      if (++polls == 1U << 24) trap();
    }
    if (turn >= args.turns) continue;
    const u64 page = static_cast<u64>(turn) * block_count() + block_index();
    begin_stream(landed[slot], kProbePageBytes);
    stream(shared_memory() + slot * kProbePageBytes, args.source + page * kProbePageBytes, kProbePageBytes,
           landed[slot]);
    end_stream(landed[slot]);
  }
}

/// The smallest step of the in-kernel clock.
MEGALOOM_KERNEL(megaloom_clock_probe, ProbeArgs) {
  if (thread_index() != 0) return;
  u64 step = ~0ULL;
  u64 last = now_ns();
  for (u32 turn = 0; turn < args.turns; ++turn) {
    const u64 now = now_ns();
    if (now != last && now - last < step) step = now - last;
    last = now;
  }
  *reinterpret_cast<u64*>(args.source) = step;
}

}  // namespace megaloom::device
