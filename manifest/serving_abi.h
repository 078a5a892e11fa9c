#pragma once

// What the serving loop shares with the host, and what it keeps between launches.

#include "manifest/abi.h"

// NOLINTBEGIN(modernize-avoid-c-arrays, performance-enum-size)
namespace megaloom::abi {

constexpr int kMaxSlots = 128;  ///< sequences that run at once
constexpr int kEntries = 256;   ///< requests that the device can see, running or waiting
constexpr u32 kOutputRing = 16384;
constexpr int kMaxBuckets = 12;

struct Request {
  Sampling sampling;
  int prompt_length;
  int most_length;  ///< of the prompt and the new tokens together
  int ignores_stops;
};

enum Finish : u32 { kRunning, kStopped, kLengthReached, kCancelled, kNoLogits };

struct alignas(16) Output {
  u32 entry;
  int token;  ///< -1 with a cancellation that came between tokens
  int row;    ///< of the step's logits
  u32 finish;
};

/// In host memory that the device maps. Each count has one writer, and only grows.
struct HostQueue {
  u32 submitted;
  u32 delivered;
  u32 queue[kEntries];  ///< entries, in the order of their submission
  u32 cancelled[kEntries];
  Request requests[kEntries];

  alignas(128) u32 produced;
  int wanted_bucket;
  Output outputs[kOutputRing];
};

struct Slot {
  u32 in_use;
  u32 entry;
  u32 arrival;
  int pages;
  int position;  ///< tokens that are in the cache
  int last_token;
  int row;  ///< of the step under way whose token is this sequence's next, or -1
  Request request;
};

struct Tallies {
  u32 admitted;
  u32 produced;
  int free_pages;
};

struct ServingState {
  u32 reports;  ///< this and the ticket are zero at each launch
  alignas(32) u32 ticket;
  alignas(32) Tallies tallies;
  Slot slots[kMaxSlots];
};

struct Bucket {
  int tokens;
  int takes_chunks;  ///< several tokens of a step may belong to one sequence
};

/// One bucket's view of the server.
struct Serving {
  ServingState* state;
  HostQueue* host;
  const u32* prompts;  ///< [entry][prompt_stride], on the host
  int prompt_stride;
  int slots;
  int* page_table;
  int* free_pages;  ///< a stack
  int page_tokens;
  const int* stop_tokens;
  int stop_count;
  Bucket buckets[kMaxBuckets];  ///< smallest first
  int bucket_count;

  int bucket;
  int* token_ids;
  int* positions;
  int* sequences;
  Sampling* sampling;
  const int* next_tokens;
};

}  // namespace megaloom::abi
// NOLINTEND(modernize-avoid-c-arrays, performance-enum-size)
