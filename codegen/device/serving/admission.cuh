#pragma once

// Copies what the host has given to slots into device memory, where the steps can afford to read it.

#include "codegen/device/runtime/waits.cuh"
#include "manifest/serving_abi.h"

namespace megaloom::device {

struct News {
  int old_pages;  ///< -1 for a new request
  int pages;
};

MEGALOOM_DEVICE const u32* tokens_of(const Serving& serving, int slot) {
  return serving.tokens + static_cast<u64>(slot) * serving.token_stride;
}

MEGALOOM_DEVICE TokenHistory* history_of(const Serving& serving, int slot) {
  return serving.histories + static_cast<u64>(slot) * serving.history_stride;
}

/// Only with a drafter.
MEGALOOM_DEVICE int* known_tokens(const Serving& serving, int slot) {
  return serving.speculation.known + static_cast<u64>(slot) * serving.speculation.known_stride;
}

/// By one warp.
MEGALOOM_DEVICE void copy_from_host(void* destination, const void* source, int first_word, int end_word) {
  MEGALOOM_NO_UNROLL
  for (int word = first_word + thread_index() % 32; word < end_word; word += 32)
    static_cast<u32*>(destination)[word] = load_from_host(static_cast<const u32*>(source) + word);
}

MEGALOOM_DEVICE void begin_history(const Serving& serving, int slot) {
  const Request& request = serving.state->requests[slot];
  const u32* tokens = tokens_of(serving, slot);
  TokenHistory* history = history_of(serving, slot);
  MEGALOOM_NO_UNROLL
  for (int pair = thread_index(); pair < serving.history_stride / 2; pair += kConsumers)
    reinterpret_cast<Words<4>*>(history)[pair] = {};
  sync_consumers();
  MEGALOOM_NO_UNROLL
  for (int i = thread_index(); i < request.bias_count; i += kConsumers) {
    const auto* words = reinterpret_cast<const u32*>(&serving.channel->biases[slot][i]);
    history[load_from_host(words)].bias = as_float(load_from_host(words + 1));
  }
  MEGALOOM_NO_UNROLL
  for (int position = thread_index(); position < request.length; position += kConsumers) {
    u32* uses = &history[load_from_host(tokens + position)].uses;
    if (position < request.prompt_length) {
      compare_and_swap(uses, 0, TokenHistory::kInPrompt);  // any other count says "used" as well
    } else {
      fetch_add(uses, TokenHistory::kPerOutput);
    }
  }
}

MEGALOOM_DEVICE void admit(const LaunchArgs& args, const News* news) {
  const Serving& serving = *args.serving;
  MEGALOOM_NO_UNROLL
  for (int slot = thread_index() / 32; slot < serving.slots; slot += kConsumerWarps) {
    const auto copy_pages = [&](const PageTable& cache, const u32* pages) {
      copy_from_host(cache.table + static_cast<u64>(slot) * cache.table_stride,
                     pages + static_cast<u64>(slot) * serving.page_stride, greatest(news[slot].old_pages, 0),
                     news[slot].pages);
    };
    copy_pages(args.cache, serving.pages);
    if (serving.window_pages != nullptr) copy_pages(args.window_cache, serving.window_pages);
    if (news[slot].old_pages < 0)
      copy_from_host(&serving.state->requests[slot], &serving.channel->requests[slot], 0, sizeof(Request) / 4);
  }
  sync_consumers();
  MEGALOOM_NO_UNROLL
  for (int slot = 0; slot < serving.slots; ++slot) {
    if (news[slot].old_pages >= 0) continue;
    const Request& request = serving.state->requests[slot];
    if (request.has_history != 0) begin_history(serving, slot);
    MEGALOOM_NO_UNROLL
    for (int position = thread_index(); kChecksDrafts && position < request.length; position += kConsumers)
      known_tokens(serving, slot)[position] = static_cast<int>(load_from_host(tokens_of(serving, slot) + position));
  }
}

}  // namespace megaloom::device
