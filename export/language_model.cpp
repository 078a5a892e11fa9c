#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "core/ir/pools.h"
#include "core/reference/reference.h"
#include "core/support/text.h"
#include "export/kind.h"
#include "export/self_test/expectation.h"
#include "manifest/serving_abi.h"
#include "workloads/draft.h"

namespace megaloom {
namespace {

/// One case begins a sequence. The other crosses a page's edge, after a past that is long enough for attention to
/// split.
Expected expect_of_decoder(const Workload& workload, const Package& package) {
  constexpr int kLongPast = 800;
  constexpr int64_t kColumns = 256;
  const Manifest& manifest = package.buckets.front().manifest;
  const int length = std::min(4, package.max_context);
  const int edge = static_cast<int>(round_up(kLongPast, manifest.kv_page_tokens));
  const int last_edge =
      std::max((package.max_context - length / 2) / manifest.kv_page_tokens * manifest.kv_page_tokens, length / 2);
  const std::vector starts = {0, std::min(std::min(edge, last_edge) - length / 2, package.max_context - length)};
  const int64_t column_step = ceil_div(manifest.vocabulary, kColumns);

  const WeightSource seeded;
  Reference reference(workload.graph, seeded);
  const std::vector<Pool> pools = pools_of(workload.graph);
  std::vector<float> sizes;
  for (std::size_t index = 0; index < pools.size(); ++index) {
    const Pool& pool = pools[index];
    const float size = sizes.emplace_back(size_of_past(workload.graph, pool.tensor));
    const std::size_t width = static_cast<std::size_t>(pool.width) * (pool.is_recurrent() ? 1 : pool.heads);
    std::vector<float> past(width * (pool.is_recurrent() ? pool.heads * pool.rows : starts[1]));
    for (std::size_t at = 0; at < past.size(); ++at)
      past[at] = size * self_test::past_value(index, at / width, at % width);
    reference.set_cache(pool.tensor, 1, std::move(past));
  }
  std::vector<Row> rows;
  for (int row = 0; row < 2 * length; ++row) {
    const int position = starts[row / length] + row % length;
    rows.push_back({row / length, position, self_test::token_at(position, manifest.vocabulary)});
  }
  reference.step(rows);

  Expected expected = {{},
                       reference.routes(),
                       fmt::format(".length = {}, .starts = {{{}}}, .column_step = {}, .past_sizes = {{{}}}", length,
                                   join(starts, ", "), column_step, join(sizes, ", "))};
  for (int row = 0; row < std::ssize(rows); ++row) {
    const std::vector<float> logits = reference.logits(row);
    for (int64_t column = 0; column < manifest.vocabulary; column += column_step)
      expected.add_rounded({&logits[column], 1});
    for (const std::size_t pool : self_test::compared_pools(pools)) {
      const std::size_t width = static_cast<std::size_t>(pools[pool].heads) * pools[pool].width;
      expected.add_rounded(
          reference.cache(pools[pool].tensor, rows[row].sequence).subspan(rows[row].position * width, width));
    }
  }
  return expected;
}

void describe_model(const Workload& workload, const Package& package, nlohmann::ordered_json& manifest) {
  const ModelConfig& config = workload.config;
  manifest["model"].update({{"architecture", config.architecture},
                            {"parameters", workload.graph.parameters()},
                            {"layers", config.layers()},
                            {"hidden_size", config.hidden},
                            {"intermediate_size", config.intermediate},
                            {"heads", config.heads},
                            {"kv_heads", config.kv_heads},
                            {"head_dim", config.head_dim},
                            {"vocab_size", config.vocabulary},
                            {"experts", config.mixture.experts},
                            {"max_context", config.rope.context},
                            {"eos_token_ids", config.stop_tokens},
                            {"kv_cache", workload.precision.kv_cache}});
  if (workload.draft) {
    constexpr std::array kKinds = {"", "ngram", "model", "eagle3"};
    manifest["draft"] = {{"kind", kKinds.at(workload.draft->drafter)}, {"tokens", workload.draft->tokens}};
  }
  manifest["max_sequences"] = package.max_sequences;
  manifest["page_tokens"] = package.buckets.front().manifest.kv_page_tokens;
}

}  // namespace

BundleKind language_model_bundle() {
  return {{{"export/self_test/decoder.cpp", "test/self_test.cpp"},
           {"export/templates/decoder_use.md.in", "use"},
           {"export/templates/generate.py", "python/generate.py"}},
          abi::kMaxBuckets,
          [](const Graph& /*graph*/, int planned) { return planned; },
          expect_of_decoder,
          describe_model};
}

}  // namespace megaloom
