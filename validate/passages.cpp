#include "validate/passages.h"

#include <algorithm>
#include <random>

#include "validate/program_checks.h"

namespace megaloom {
namespace {

/// Enough steps for a narrow output to have some dozens of values.
Passage program_passage(const Workload& workload, const Target& target) {
  const Graph& graph = workload.graph;
  Passage passage;
  for (int later = std::max<int>(3, 64 / (narrowest_output(graph) * target.batch)) - 1; later >= 0; --later) {
    // An odd distance, so that an example's tokens change places.
    passage.steps.push_back(program_rows(workload, target.batch, sequence_length_for(graph, target.batch),
                                         later * (target.batch + 1 - target.batch % 2)));
    int64_t token = int64_t{later} * target.batch;
    for (Row& row : passage.steps.back()) row.route = target.routing.route(graph.routers, token++);
  }
  return passage;
}

/// Where a step has more tokens than sequences, they are chunks of prompts. Experts are pinned, since rounding flips
/// near ties between two right kernels.
class DecoderSteps {
 public:
  DecoderSteps(const Workload& workload, const Target& target) : workload_(workload), target_(target) {}

  [[nodiscard]] int longest_chunk() const { return chunk(target_.sequence_count() - 1); }

  /// Every sequence starts at `position`.
  Passage from(int position, int steps) {
    return make(steps, [&](int /*sequence*/) { return position; });
  }
  /// Every sequence ends with the context.
  Passage to_end(int steps) {
    return make(steps, [&](int sequence) { return target_.context - steps * chunk(sequence); });
  }

 private:
  [[nodiscard]] int chunk(int sequence) const { return (target_.batch + sequence) / target_.sequence_count(); }

  template <class Start>
  Passage make(int steps, Start start_of) {
    Passage passage;
    for (int step = 0; step < steps; ++step) {
      std::vector<Row>& rows = passage.steps.emplace_back();
      const int64_t routed = int64_t{steps - 1 - step} * target_.batch;
      for (int sequence = 0; sequence < target_.sequence_count(); ++sequence) {
        for (int offset = 0; offset < chunk(sequence); ++offset) {
          rows.push_back({.sequence = sequence,
                          .position = start_of(sequence) + step * chunk(sequence) + offset,
                          .token = static_cast<int>(random_() % workload_.config.vocabulary),
                          .route = target_.routing.route(workload_.graph.routers, routed + std::ssize(rows))});
          if (workload_.config.head.features > 0)
            rows.back().inputs = seeded_inputs(workload_.graph.inputs, static_cast<int>(routed + std::ssize(rows)));
        }
      }
    }
    return passage;
  }

  const Workload& workload_;
  const Target& target_;
  std::minstd_rand random_;
};

}  // namespace

std::vector<Passage> passages_for(const Workload& workload, const Plan& plan) {
  if (!workload.graph.has_cache()) return {program_passage(workload, plan.target)};
  DecoderSteps steps(workload, plan.target);
  const int context = plan.target.context;
  const int chunk = steps.longest_chunk();
  const int pair = context >= 2 * chunk ? 2 : 1;  // the second step reads what the first appended
  // Single tokens lie on either side of the edge, and a chunk across it.
  const int before_edge = static_cast<int>(round_up(chunk, plan.kv_page_tokens)) - (chunk + 1) / 2;

  // Backwards, so that none sees the rows of another.
  std::vector<Passage> passages;
  if (context > pair * chunk) passages.push_back(steps.to_end(1));
  if (before_edge + 2 * chunk <= context) passages.push_back(steps.from(before_edge, 2));
  passages.push_back(steps.from(0, pair));
  passages.push_back(steps.to_end(pair));
  passages.back().has_past = true;
  return passages;
}

}  // namespace megaloom
