#pragma once

// What the serving loop shares with the host, and what it keeps between launches. The host owns the KV pages and puts
// requests into slots. Between two steps the device takes up what is new, reports, and lays out the next step's rows.

#include "manifest/abi.h"

// NOLINTBEGIN(modernize-avoid-c-arrays, performance-enum-size)
namespace megaloom::abi {

constexpr int kMaxSlots = 128;  ///< sequences that run at once
constexpr int kMaxBuckets = 16;
constexpr int kMostStops = 64;
constexpr int kMostBiases = 1024;
constexpr int kMostTopLogprobs = 20;
constexpr u32 kReportRing = 16384;
constexpr u32 kLogprobRing = 4096;
constexpr int kMostDrafts = 7;    ///< of one sequence, in one round
constexpr int kMostChecked = 64;  ///< rows of a step that checks drafts

struct Penalties {
  float repetition = 1;  ///< of tokens in the prompt or the output
  float presence = 0;    ///< this and the next, of tokens in the output
  float frequency = 0;
};

struct Bias {
  int token;
  float value;
};

/// What a request's draws remember of one token of the vocabulary.
struct alignas(8) TokenHistory {
  static constexpr u32 kInPrompt = 1;
  static constexpr u32 kPerOutput = 2;
  static constexpr u32 kFirstDraft = 1U << (32 - kMostDrafts);  ///< a bit for each draft of the step under way

  float bias;
  u32 uses;
};

struct Request {
  Sampling sampling;
  Penalties penalties;
  float min_p;
  u32 arrival;      ///< earlier prompts go first
  int has_history;  ///< it has penalties or biases
  int bias_count;
  int prompt_length;
  int length;        ///< of its known tokens: after a preemption, more than the prompt
  int cached;        ///< positions that its pages hold already
  int most_length;   ///< of the prompt and the new tokens together
  int first_scored;  ///< rows from this position on give log-probabilities
  int top_logprobs;
  int stop_count;
  int stops[kMostStops];
};

/// All that the host has to say to a slot, in one word, since each read crosses the bus.
struct Order {
  static constexpr u32 kTurn = 1U << 31;  ///< flips with each new request
  static constexpr u32 kCancelled = 1U << 30;
  static constexpr u32 kPages = kCancelled - 1;  ///< the count of the request's pages
};

enum Finish : u32 { kRunning, kStopped, kLengthReached, kCancelled, kNoLogits, kFailed };

/// What a step did for one slot. With drafts, each token that it gave has one.
struct alignas(16) Report {
  short slot;
  short row;  ///< of the logits that gave the token
  int token;  ///< -1 within a prompt, and with a cancellation that came between tokens
  int cached;
  unsigned short logprob_rows;  ///< its last ones, whose log-probabilities come next in their ring
  unsigned char finish;
  // Only with a step's last token.
  unsigned char drafts : 4;
  unsigned char unused_rows : 4;  ///< of the drafts that were not taken. They have log-probabilities if this one has
};

/// Of the token that follows a row, and of the likeliest ones, from the logits as the model gave them.
struct Logprobs {
  float chosen;
  int top_tokens[kMostTopLogprobs];
  float top[kMostTopLogprobs];
};

/// In host memory that the device maps. Each count has one writer, and only grows.
struct Channel {
  u32 reports_read;
  u32 logprobs_read;
  u32 orders[kMaxSlots];
  Request requests[kMaxSlots];
  Bias biases[kMaxSlots][kMostBiases];

  alignas(128) u32 reports_written;
  int wanted_buckets[2];  ///< of the model, and of its drafter
  int wants_drafter;
  int planned_tokens;  ///< for a host that launches each step itself
  Report reports[kReportRing];
  Logprobs logprobs[kLogprobRing];
};

struct Slot {
  u32 turn;
  int is_running;
  int pages;
  int cached;
  int length;
  int last_token;
  int last_row;  ///< of the step under way, counted from 1; 0 if it has none
  u32 first_logprobs;
  int logprob_rows;
};

struct Tallies {
  u32 reports;
  u32 logprobs;
};

enum Drafter : u32 { kNoDrafter, kLookup, kSmallerModel, kFeatureHead };

/// A slot's part in speculative decoding.
struct Draft {
  float acceptance;  ///< of its recent drafts
  float savings;     ///< the model's steps that its drafter may still spend on catching up
  int wanted;
  int count;
  int cached;  ///< positions in the drafter's pools
  int row;     ///< that gave its latest token or draft, counted from 1; 0 if the last step gave it none
  int is_due;  ///< the drafter's step under way gives it one more
};

/// Drafting, and then the step that checks the drafts.
struct Round {
  enum Stage : u32 { kChecked, kDraftsWanted, kDrafting, kDrafted, kBroken };

  Stage stage;
  int most_tokens;  ///< of its check, if every sequence drafted all that it may
  // Of the last check.
  int tokens;
  int had_prompts;
  int plain_steps;  ///< since one had drafts
};

struct ServingState {
  u32 arrivals;  ///< this and the next two are zero at each launch
  u64 first_planned_ns;
  alignas(32) u32 ticket;
  alignas(32) Tallies tallies;
  Round round;
  Slot slots[kMaxSlots];
  Draft drafts[kMaxSlots];
  Request requests[kMaxSlots];
};

struct Bucket {
  int tokens;
  int takes_chunks;  ///< several tokens of a step may belong to one sequence
};

struct Speculation {
  Drafter drafter;
  int most_drafts;
  float cost;  ///< of one of the drafter's steps, in those of the model
  int known_stride;
  int* known;            ///< [slot][known_stride]: a sequence's tokens, and then its drafts
  const int* token_map;  ///< from the drafter's vocabulary, if that is smaller

  // A head's rows. It adds what it makes of the model's features to what it carries over of its own hidden state.
  char* features;
  char* carried;
  const char* hidden;
  int feature_bytes;
  int hidden_bytes;
};

/// A model and its drafter each have one, with their own buckets.
struct Serving {
  ServingState* state;
  TokenHistory* histories;  ///< [slot][history_stride]
  int history_stride;

  Channel* channel;
  const u32* tokens;        ///< [slot][token_stride], on the host
  const u32* pages;         ///< [slot][page_stride], on the host
  const u32* window_pages;  ///< the same, if windowed layers have a page table of their own
  int token_stride;
  int page_stride;

  int slots;
  int page_tokens;
  Bucket buckets[kMaxBuckets];  ///< smallest first
  int bucket_count;

  Sampling* sampling;
  const int* next_tokens;
  u64 longest_launch_ns;  ///< if not 0, a launch begins no step after that
  Speculation speculation;
};

}  // namespace megaloom::abi
// NOLINTEND(modernize-avoid-c-arrays, performance-enum-size)
