#pragma once

#include "profiler/trace/step_view.h"

namespace megaloom::trace {

/// Each SM has two lanes.
enum class Track : std::uint8_t { kTiles, kLoader };

/// A loader either works or waits, and is drawn as tiles that do.
inline constexpr State kStreaming = State::kCompute;
inline constexpr State kRingFull = State::kEvents;

struct Phase {
  State state;
  Time start;
  Time end;
};

/// In order and without gaps. Any may be empty.
using Phases = std::array<Phase, 5>;

/// What a span's SM did from `free_since`, when its previous task ended or its step began, to the span's end.
inline Phases tile_phases(const Trace& trace, const Span& span, Time free_since) {
  const Time finished = span.picked_up + span.finished;
  return {{{state_before(trace, span), free_since, span.picked_up},
           {State::kEvents, span.picked_up, span.ready()},
           {State::kWeights, span.ready(), span.computing()},
           {State::kCompute, span.computing(), finished},
           {State::kScheduling, finished, span.end()}}};
}

inline Phases loader_phases(const Trace& trace, const Span& span) {
  const bool streams = trace.tasks[span.task].bytes > 0;
  const auto at = [&](std::int32_t moment) { return span.picked_up + (streams ? moment : span.load_start); };
  const Phase none = {kStreaming, at(span.load_end), at(span.load_end)};
  return {{{kStreaming, at(span.load_start), at(span.stall_start)},
           {kRingFull, at(span.stall_start), at(span.stall_end)},
           {kStreaming, at(span.stall_end), at(span.load_end)},
           none,
           none}};
}

}  // namespace megaloom::trace
