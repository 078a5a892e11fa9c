// The C interface of one exported model. A language model takes steps. A program, which maps inputs to outputs, runs.
//
// A model has one rank, or with tensor parallelism several, which have a GPU each or all share one. Every call drives
// all of them. `streams` is a host array of a stream for each GPU, in the order of the ranks, or null for the default
// streams.
//
// Use a model from one thread at a time, and order its calls on their streams. Every function that can fail returns a
// status and, if `error` is not null, leaves a message there. Zero a struct before filling it in.

#ifndef BUNDLE_API_H
#define BUNDLE_API_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct bundle_model bundle_model;
/// A cudaStream_t or a CUstream, of the GPU's primary context.
typedef struct CUstream_st* bundle_stream;

typedef enum bundle_status {
  BUNDLE_OK = 0,
  BUNDLE_ERROR_ARGUMENT = 1,     ///< the kernels and the weights are as they were
  BUNDLE_ERROR_ENVIRONMENT = 2,  ///< no driver, the wrong card, too little memory
  BUNDLE_ERROR_HANG = 3,   ///< a wait timed out, and the steps since the last check are void; the model still works
  BUNDLE_ERROR_FAULT = 4,  ///< the GPU failed, and this process cannot use it again
  BUNDLE_ERROR_INTERNAL = 5
} bundle_status;

typedef struct bundle_error {
  char message[1024];
} bundle_error;

typedef struct bundle_info {
  int32_t ranks;
  int32_t gpus;  ///< 1, or as many as the ranks
  int32_t layers;
  int32_t kv_heads;  ///< of one rank: rank r has the r-th run of the model's
  int32_t head_dim;
  int32_t vocabulary;
  int32_t logits_stride;  ///< floats from one row of logits to the next
  int32_t page_tokens;
  int32_t max_tokens;     ///< of a step
  int32_t max_sequences;  ///< of a step
  int32_t max_context;
  int64_t weight_bytes;     ///< of one rank; bundle_create allocates them
  int64_t workspace_bytes;  ///< of one rank
  int32_t ports;            ///< of a program. From layers to max_context, it has only max_tokens
} bundle_info;

/// Needs no GPU.
bundle_status bundle_get_info(bundle_info* info, bundle_error* error);

/// How a row's next token is chosen. All zeros takes the best one.
typedef struct bundle_sampling {
  float temperature;
  int32_t top_k;    ///< 0 for all
  float top_p;      ///< above 0, and 1 for all
  int32_t counter;  ///< with the seed, it decides the draw: give it the row's position
  uint64_t seed;
  uint64_t reserved;
} bundle_sampling;

/// The caller's device memory for one rank. Each pointer is aligned to 32 bytes, and stays valid until the model is
/// destroyed. Ranks may share what the kernels only read. They write to each other's workspace, logits and output
/// ports, so the other GPUs must be able to reach those, as they can what cudaMalloc gives.
typedef struct bundle_buffers {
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
  int32_t* positions;
  int32_t* sequence_ids;  ///< rows of the page table
  bundle_sampling* sampling;
  int32_t* next_tokens;  ///< written by a step: -1 if no logit is a number
  float* logits;         ///< written by a step: [max_tokens, logits_stride]

  /// Host arrays of a device pointer per layer, each to bfloat16 [pages, kv_heads, page_tokens, head_dim]. Keys have
  /// their rotary embedding applied, as in transformers.
  void* const* keys;
  void* const* values;
  int32_t pages;
  /// [page_table_rows, page_table_stride]. Position p of sequence s lies in page [s][p / page_tokens].
  int32_t* page_table;
  int32_t page_table_rows;
  int32_t page_table_stride;
} bundle_buffers;

/// `buffers` has an entry for each rank. Enables peer access between their GPUs, and waits for the streams.
bundle_status bundle_create(const bundle_buffers* buffers, const bundle_stream* streams, bundle_model** model,
                            bundle_error* error);
/// Its work must have finished. Takes null.
void bundle_destroy(bundle_model* model);

typedef enum bundle_dtype {
  BUNDLE_BFLOAT16 = 0,
  BUNDLE_FLOAT16 = 1,
  BUNDLE_FLOAT32 = 2,
  BUNDLE_INT32 = 3
} bundle_dtype;

/// Whole, contiguous, in device memory that every rank reaches, and named as in a Hugging Face checkpoint or
/// state_dict.
typedef struct bundle_tensor {
  const char* name;
  const void* data;
  int32_t dtype;
  int32_t rank;
  int64_t shape[8];
} bundle_tensor;

// Each of these checks every name and shape, packs a copy of each rank's shard, and waits for the streams. They may be
// called again, and captured graphs stay valid.

/// `path` is a Hugging Face folder, or one .safetensors file.
bundle_status bundle_load_safetensors(bundle_model* model, const char* path, const bundle_stream* streams,
                                      bundle_error* error);
bundle_status bundle_load_tensors(bundle_model* model, const bundle_tensor* tensors, int32_t count,
                                  const bundle_stream* streams, bundle_error* error);
/// The seeded weights that Megaloom uses for a model that has none.
bundle_status bundle_load_random(bundle_model* model, const bundle_stream* streams, bundle_error* error);

/// Queues one step over the first `tokens` rows, which belong to `sequences` sequences. The rows of one sequence are
/// adjacent and in order, and its earlier positions are in the cache. Allocates nothing, never waits, and can be
/// captured in a CUDA graph. So it cannot check what lies in device memory: token ids, positions and pages must be in
/// range. It is one launch on each GPU, and hangs unless they all begin within 2 s of each other.
bundle_status bundle_step(bundle_model* model, int32_t tokens, int32_t sequences, const bundle_stream* streams,
                          bundle_error* error);

/// Queues the steps that take a prompt from host memory into a sequence's pages, from `first_position` on. Overwrites
/// the rows. `sampling` may be null. The token that follows the prompt will be in row `*last_row` of the outputs.
bundle_status bundle_prefill(bundle_model* model, const int32_t* prompt, int32_t length, int32_t sequence,
                             int32_t first_position, const bundle_sampling* sampling, int32_t* last_row,
                             const bundle_stream* streams, bundle_error* error);

/// Waits for the streams, and reports a step that hung or faulted.
bundle_status bundle_check(bundle_model* model, const bundle_stream* streams, bundle_error* error);

/// In host memory.
typedef struct bundle_request {
  const int32_t* prompt;
  int32_t prompt_length;
  int32_t max_new_tokens;
  int32_t ignores_eos;
  bundle_sampling sampling;
  int32_t* new_tokens;      ///< room for max_new_tokens
  int32_t new_token_count;  ///< written
} bundle_request;

/// Gets each token as it is made. Returns nonzero to end that request.
typedef int (*bundle_on_token)(void* user, int32_t request, int32_t token);

/// Serves the requests to their end: with the loop on the device or, with several ranks, step by step from the host. It
/// assigns the pages itself, so what the cache and the page table held is lost. `on_token` may be null.
bundle_status bundle_generate(bundle_model* model, bundle_request* requests, int32_t count, bundle_on_token on_token,
                              void* user, const bundle_stream* streams, bundle_error* error);

/// An input or an output of a program: a row of `width` values for each token, `stride` values apart. In an input, the
/// values between two rows must be zeros.
typedef struct bundle_port {
  const char* name;
  int32_t is_output;
  int32_t dtype;
  int32_t width;
  int32_t stride;
  int32_t limit;     ///< int32 values must be from 0 to below this, and are not checked
  int32_t is_split;  ///< rank r has the r-th run of `width` columns; otherwise every rank has the same whole rows
} bundle_port;

/// Needs no GPU. Inputs come first, in the graph's order.
bundle_status bundle_get_port(int32_t index, bundle_port* port, bundle_error* error);

/// Queues the program over the first `tokens` rows, which are sequences of `sequence_tokens`; 0 makes them one.
/// Allocates nothing, never waits, and can be captured in a CUDA graph.
bundle_status bundle_run(bundle_model* model, int32_t tokens, int32_t sequence_tokens, const bundle_stream* streams,
                         bundle_error* error);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif  // BUNDLE_API_H
