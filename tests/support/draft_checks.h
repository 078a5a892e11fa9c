#pragma once

// Speculative decoding, alike on the emulator and on the GPU.

#include "tests/support/support.h"
#include "validate/served_model.h"
#include "workloads/draft.h"

namespace megaloom::test {

/// A model with KV pages of 8 positions and room for five sequences. It has three kernels: for a token, for one
/// sequence's drafts, and for anything larger.
struct Drafting {
  Drafting(runtime::Device& device, KernelBuilder build, const Workload& model, const DraftRequest& request,
           int kv_tokens = 0);

  /// The events of each.
  std::vector<std::vector<runtime::Event>> serve(const std::vector<runtime::Request>& requests);

  Workload workload;
  ServedModel served;
  runtime::Engine& engine = served.engine();
};

/// Small, so that hundreds of steps take seconds.
Settings drafted_model();
/// What --draft takes for "ngram", "eagle3", "itself" or "shallower": the model, or its first layer.
std::string drafter_named(const std::string& kind, const std::filesystem::path& folder);

/// At batch 1 and 5, with penalties, sampling, stop tokens, log-probabilities, preemption and the prefix cache.
void expect_drafts_change_no_token(runtime::Device& device, KernelBuilder build, const std::string& kind);

/// Three rounds of a head from fixtures/heads, at each depth.
void expect_head_matches_speculators(runtime::Device& device, KernelBuilder build, const std::string& name);

}  // namespace megaloom::test
