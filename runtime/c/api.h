// The C interface of an exported model. A language model serves requests (submit, poll, cancel), or takes single steps
// for an engine of yours (step, prefill). A program, which maps inputs to outputs, runs.
//
// A model has one rank, or with tensor parallelism several, which have a GPU each or all share one. Every call drives
// all of them. `streams` is a host array of a stream for each GPU, in the order of the ranks, or null for the default
// streams.
//
// Use a model from one thread at a time, and order its calls on their streams. Only submit, cancel and get_statistics
// may come from any thread at any time. Every function that can fail returns a
// status and, if `error` is not null, leaves a message there. Zero a struct before filling it in.

#ifndef MEGALOOM_API_H
#define MEGALOOM_API_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)
// NOLINTBEGIN(modernize-*, performance-enum-size, readability-identifier-naming): this is C

typedef struct megaloom_model megaloom_model;
/// Exported kernels. Wherever one is asked for, null stands for those that were exported with this library.
typedef struct megaloom_package megaloom_package;
/// A cudaStream_t or a CUstream, of the GPU's primary context.
typedef struct CUstream_st* megaloom_stream;

typedef enum megaloom_status {
  MEGALOOM_OK = 0,
  MEGALOOM_ERROR_ARGUMENT = 1,     ///< the kernels and the weights are as they were
  MEGALOOM_ERROR_ENVIRONMENT = 2,  ///< no driver, the wrong card, too little memory
  MEGALOOM_ERROR_HANG = 3,   ///< a wait timed out, and the steps since the last check are void; the model still works
  MEGALOOM_ERROR_FAULT = 4,  ///< the GPU failed, and this process cannot use it again
  MEGALOOM_ERROR_INTERNAL = 5
} megaloom_status;

typedef struct megaloom_error {
  char message[1024];
} megaloom_error;

typedef struct megaloom_info {
  int32_t ranks;
  int32_t gpus;  ///< 1, or as many as the ranks
  /// This and the next two are 0 unless every layer has keys and values, of one shape. See megaloom_get_pools.
  int32_t layers;
  int32_t kv_heads;  ///< of one rank: rank r has the r-th run of the model's
  int32_t head_dim;
  int32_t vocabulary;
  int32_t logits_stride;  ///< floats from one row of logits to the next
  int32_t page_tokens;
  int32_t max_tokens;     ///< of a step
  int32_t max_sequences;  ///< of a step
  int32_t max_context;
  int64_t weight_bytes;     ///< of one rank; megaloom_create allocates them
  int64_t workspace_bytes;  ///< of one rank
  int32_t ports;            ///< of a program. From layers to max_context, it has only max_tokens
} megaloom_info;

/// Needs no GPU.
megaloom_status megaloom_get_info(megaloom_info* info, megaloom_error* error);

/// Reads the kernels of a folder that `export` wrote, so that it needs no build of its own. It must be of this version.
megaloom_status megaloom_open_package(const char* folder, megaloom_package** package, megaloom_error* error);
/// Its models stay usable. Takes null.
void megaloom_close_package(megaloom_package* package);
megaloom_status megaloom_get_package_info(const megaloom_package* package, megaloom_info* info, megaloom_error* error);

/// How a row's next token is chosen. All zeros takes the best one.
typedef struct megaloom_sampling {
  float temperature;
  int32_t top_k;    ///< 0 for all
  float top_p;      ///< 0 or 1 for all
  int32_t counter;  ///< with the seed, it decides the draw: give it the row's position
  uint64_t seed;
  uint64_t reserved;
} megaloom_sampling;

/// The caller's device memory for one rank. Each pointer is aligned to 32 bytes, and stays valid until the model is
/// destroyed. Ranks may share what the kernels only read. They write to each other's workspace, logits and output
/// ports, so the other GPUs must be able to reach those, as they can what cudaMalloc gives.
typedef struct megaloom_buffers {
  int32_t device;  ///< a CUDA ordinal
  /// Aligned to 256 bytes. It holds the kernels' state between steps, so nothing else may write to it.
  void* workspace;
  int64_t workspace_bytes;

  /// Only for a program, which needs nothing after it: a host array of a device pointer for each port, with room for
  /// max_tokens rows. No two may overlap.
  void* const* ports;

  // A row for each token of a step, and room for max_tokens of them. Every rank must be given the same values, and
  // gets the same results.
  int32_t* token_ids;
  int32_t* positions;     ///< -1 marks padding: a row that is in no sequence, and whose results mean nothing
  int32_t* sequence_ids;  ///< rows of the page table
  megaloom_sampling* sampling;
  int32_t* next_tokens;  ///< written by a step: -1 if no logit is a number
  float* logits;         ///< written by a step: [max_tokens, logits_stride]

  /// Host arrays of a device pointer per layer, each to bfloat16 [pages, kv_heads, page_tokens, head_dim]. Keys have
  /// their rotary embedding applied, as in transformers. Kernels for an FP8 cache take E4M3 in place of bfloat16,
  /// divided by the checkpoint's k_scale and v_scale if it has them.
  void* const* keys;
  void* const* values;
  int32_t pages;
  /// [page_table_rows, page_table_stride]. Position p of sequence s lies in page [s][p / page_tokens].
  int32_t* page_table;
  int32_t page_table_rows;
  int32_t page_table_stride;
} megaloom_buffers;

/// `buffers` has an entry for each rank. Enables peer access between their GPUs, and waits for the streams.
megaloom_status megaloom_create(const megaloom_buffers* buffers, const megaloom_stream* streams, megaloom_model** model,
                                megaloom_error* error);

/// What a layer remembers of the sequences: its keys and then its values, or its latents, or a recurrent state. A pool
/// is [pages, heads, page_tokens, width]. A recurrent one is [page_table_rows, heads, rows, width] instead: every step
/// overwrites its sequences' state, and one that begins at position 0 starts from none.
typedef struct megaloom_pool_info {
  const char* name;
  int32_t dtype;
  int32_t heads;  ///< of one rank
  int32_t rows;   ///< 0 unless it is recurrent
  int32_t width;
  int32_t window;  ///< if not 0, a token reads only so many of the latest positions
} megaloom_pool_info;

/// Writes the number of pools, and describes the first `capacity` of them. Needs no GPU.
megaloom_status megaloom_get_pools(const megaloom_package* package, megaloom_pool_info* pools, int32_t capacity,
                                   int32_t* count, megaloom_error* error);

/// Where a pool lies, aligned to 16 bytes. Strides count values, as PyTorch's do, and make multiples of 16 bytes. A
/// layer's keys and values have the same. A recurrent pool's page is a sequence's state, which must be contiguous.
typedef struct megaloom_pool {
  void* data;
  int64_t page_stride;
  int64_t head_stride;
  int64_t token_stride;
} megaloom_pool;

typedef struct megaloom_setup {
  const megaloom_package* package;
  /// An entry for each rank, or null for a model that allocates all that it needs.
  const megaloom_buffers* buffers;
  /// With `buffers`, this may take the place of their keys and values, to bind a cache of any layout: [ranks][pools].
  /// A model whose `layers` is 0 needs it.
  const megaloom_pool* pools;

  // Only without `buffers`.
  const int32_t* devices;  ///< a CUDA ordinal for each rank; null for the first GPUs
  int32_t sequences;       ///< that run at once; 0 for max_sequences
  int32_t context;         ///< of the longest; 0 for max_context
  int64_t kv_tokens;       ///< positions in the KV cache; 0 for as many as they could need, or as fit
} megaloom_setup;

megaloom_status megaloom_create_with(const megaloom_setup* setup, const megaloom_stream* streams,
                                     megaloom_model** model, megaloom_error* error);
/// Cancels its requests. Queued steps must have finished. Takes null.
void megaloom_destroy(megaloom_model* model);

typedef enum megaloom_dtype {
  MEGALOOM_BFLOAT16 = 0,
  MEGALOOM_FLOAT16 = 1,
  MEGALOOM_FLOAT32 = 2,
  MEGALOOM_INT32 = 3,
  MEGALOOM_FLOAT8_E4M3 = 4,
  MEGALOOM_UINT8 = 5
} megaloom_dtype;

/// Whole, contiguous, in device memory that every rank reaches, and named as in a Hugging Face checkpoint or
/// state_dict. A quantized matrix comes with its scales and zero points, and without a g_idx.
typedef struct megaloom_tensor {
  const char* name;
  const void* data;
  int32_t dtype;
  int32_t rank;
  int64_t shape[8];
} megaloom_tensor;

// Each of these checks every name and shape, packs a copy of each rank's shard, and waits for the streams. They may be
// called again, and captured graphs stay valid.

/// `path` is a Hugging Face folder, whose config must be the one that was exported, or one .safetensors file.
megaloom_status megaloom_load_safetensors(megaloom_model* model, const char* path, const megaloom_stream* streams,
                                          megaloom_error* error);
megaloom_status megaloom_load_tensors(megaloom_model* model, const megaloom_tensor* tensors, int32_t count,
                                      const megaloom_stream* streams, megaloom_error* error);
/// For kernels that were exported with a draft model or an EAGLE-3 head, which only requests use. `path` is its folder,
/// or null for seeded weights. A head that has no embedding takes that in `model_path`, which may otherwise be null.
megaloom_status megaloom_load_draft(megaloom_model* model, const char* path, const char* model_path,
                                    const megaloom_stream* streams, megaloom_error* error);
/// The seeded weights that Megaloom uses for a model that has none, for its drafter too.
megaloom_status megaloom_load_random(megaloom_model* model, const megaloom_stream* streams, megaloom_error* error);

/// Queues one step over the first `tokens` rows, which belong to `sequences` sequences. The rows of one sequence are
/// adjacent and in order, and its earlier positions are in the cache. Allocates nothing, never waits, and can be
/// captured in a CUDA graph. It applies no penalties. A row whose token id, position, sequence or page is out of range
/// touches no other row or position, and the next check reports it. It is one launch on each GPU, and hangs unless
/// they all begin within the wait limit of each other.
megaloom_status megaloom_step(megaloom_model* model, int32_t tokens, int32_t sequences, const megaloom_stream* streams,
                              megaloom_error* error);

/// Queues the steps that take a prompt from host memory into a sequence's pages, from `first_position` on. Overwrites
/// the rows. `sampling` may be null. The token that follows the prompt will be in row `*last_row` of the outputs.
megaloom_status megaloom_prefill(megaloom_model* model, const int32_t* prompt, int32_t length, int32_t sequence,
                                 int32_t first_position, const megaloom_sampling* sampling, int32_t* last_row,
                                 const megaloom_stream* streams, megaloom_error* error);

/// Waits for the streams, and reports a step that hung, faulted or had a row out of range.
megaloom_status megaloom_check(megaloom_model* model, const megaloom_stream* streams, megaloom_error* error);

/// For how long an SM may wait for another before the step counts as hung: 2 seconds at first, and 0.001 to 250.
/// Captured graphs keep the limit that they had.
megaloom_status megaloom_set_wait_limit(megaloom_model* model, double seconds, megaloom_error* error);

// Serving. While requests are unfinished, the model has its rows, cache and page table to itself, and refuses to load,
// step, prefill, check or generate. Later requests reuse the cached keys and values of a common prefix, until one of
// those calls is made: so make one, such as check, if you write to the cache yourself.

enum { MEGALOOM_MAX_TOP_LOGPROBS = 20 };

typedef struct megaloom_logit_bias {
  int32_t token;
  float bias;  ///< -INFINITY bans it
} megaloom_logit_bias;

/// In host memory, and copied by the call. Zeros leave a setting off. A draw applies the biases, the repetition
/// penalty, the other two penalties, the temperature, top_k, top_p and min_p, in that order.
typedef struct megaloom_submission {
  const int32_t* prompt;
  int32_t prompt_length;
  int32_t max_new_tokens;
  int32_t ignores_eos;
  megaloom_sampling sampling;  ///< its counter is ignored
  float min_p;
  float repetition_penalty;  ///< of tokens in the prompt or the output. 0 for the model's own, and 1 for none
  float presence_penalty;    ///< this and the next, of tokens in the output
  float frequency_penalty;
  const int32_t* stop_tokens;  ///< at most 64, with the model's end-of-sequence tokens
  int32_t stop_token_count;
  const megaloom_logit_bias* logit_biases;  ///< at most 1024
  int32_t logit_bias_count;
  int32_t logprobs;            ///< nonzero for those of the new tokens, from the logits before any setting above
  int32_t prompt_logprobs;     ///< nonzero for those of the prompt's too, but for its first token
  int32_t top_logprobs;        ///< how many of the likeliest tokens come with each
  int32_t skips_prefix_cache;  ///< nonzero to share no pages with other requests
} megaloom_submission;

typedef enum megaloom_finish {
  MEGALOOM_RUNNING = 0,
  MEGALOOM_FINISH_STOP = 1,  ///< the event's token is a stop token
  MEGALOOM_FINISH_LENGTH = 2,
  MEGALOOM_FINISH_CANCELLED = 3,
  MEGALOOM_FINISH_NO_TOKEN = 4,  ///< every logit was NaN, or every token was banned
  MEGALOOM_FINISH_FAILED = 5     ///< a poll has returned the cause
} megaloom_finish;

/// A token of a request, its end, or both. Each request has exactly one event with a finish, which is its last.
typedef struct megaloom_event {
  int64_t request;
  int32_t token;      ///< -1 with an end that brings none
  int32_t position;   ///< of the token, counted from the start of the prompt
  int32_t is_prompt;  ///< it only brings the log-probabilities of a token of the prompt
  int32_t finish;
  int32_t cached_tokens;  ///< of the prompt, which were not computed again
  float logprob;
  int32_t top_count;
  int32_t top_tokens[MEGALOOM_MAX_TOP_LOGPROBS];  ///< likeliest first
  float top_logprobs[MEGALOOM_MAX_TOP_LOGPROBS];
} megaloom_event;

/// Refuses a request that could never run. Any other waits until there is room, first come, first served.
megaloom_status megaloom_submit(megaloom_model* model, const megaloom_submission* submission, int64_t* request,
                                megaloom_error* error);
/// Tokens that are under way may still come. A request that has ended is ignored.
megaloom_status megaloom_cancel(megaloom_model* model, int64_t request, megaloom_error* error);
/// Starts the kernel, gives out pages, and writes up to `capacity` events, waiting at most `wait_us` for the first.
/// Requests stand still unless it is called again and again. After an error, call it on for the requests' ends.
megaloom_status megaloom_poll(megaloom_model* model, megaloom_event* events, int32_t capacity, int32_t* count,
                              int32_t wait_us, const megaloom_stream* streams, megaloom_error* error);

typedef struct megaloom_statistics {
  int32_t running;
  int32_t waiting;
  int32_t pages;
  int32_t free_pages;    ///< that no request holds
  int32_t cached_pages;  ///< held or free, that a request with the same prefix could share
  int64_t preemptions;   ///< times that a request gave up its pages, to be computed again later
  int64_t cached_tokens;
  int64_t drafted_tokens;
  int64_t accepted_tokens;  ///< of those
} megaloom_statistics;

megaloom_status megaloom_get_statistics(megaloom_model* model, megaloom_statistics* statistics, megaloom_error* error);

/// For megaloom_generate, in host memory.
typedef struct megaloom_request {
  const int32_t* prompt;
  int32_t prompt_length;
  int32_t max_new_tokens;
  int32_t ignores_eos;
  megaloom_sampling sampling;
  int32_t* new_tokens;      ///< room for max_new_tokens
  int32_t new_token_count;  ///< written
} megaloom_request;

/// Gets each token as it is made. Returns nonzero to end that request.
typedef int (*megaloom_on_token)(void* user, int32_t request, int32_t token);

/// Submits the requests and polls until they have ended. What the cache and the page table held is lost. `on_token` may
/// be null.
megaloom_status megaloom_generate(megaloom_model* model, megaloom_request* requests, int32_t count,
                                  megaloom_on_token on_token, void* user, const megaloom_stream* streams,
                                  megaloom_error* error);

/// An input or an output of a program: a row of `width` values for each token, `stride` values apart. In an input, the
/// values between two rows must be zeros.
typedef struct megaloom_port {
  const char* name;
  int32_t is_output;
  int32_t dtype;
  int32_t width;
  int32_t stride;
  int32_t limit;     ///< int32 values must be from 0 to below this; check reports one that is not
  int32_t is_split;  ///< rank r has the r-th run of `width` columns; otherwise every rank has the same whole rows
} megaloom_port;

/// Needs no GPU. Inputs come first, in the graph's order.
megaloom_status megaloom_get_port(int32_t index, megaloom_port* port, megaloom_error* error);
megaloom_status megaloom_get_package_port(const megaloom_package* package, int32_t index, megaloom_port* port,
                                          megaloom_error* error);

/// Queues the program over the first `tokens` rows, which are sequences of `sequence_tokens`; 0 makes them one.
/// Allocates nothing, never waits, and can be captured in a CUDA graph.
megaloom_status megaloom_run(megaloom_model* model, int32_t tokens, int32_t sequence_tokens,
                             const megaloom_stream* streams, megaloom_error* error);

// NOLINTEND(modernize-*, performance-enum-size, readability-identifier-naming)
#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif  // MEGALOOM_API_H
