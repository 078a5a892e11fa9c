// A serving team's C program, with two bundles linked in. It runs on the emulated driver, with any ranks.
// Usage: client WEIGHTS LOGITS_FILE [BAD_WEIGHTS MESSAGE]..., or client MESSAGE where creating a model must fail.

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dense/api.h"
#include "mixture/api.h"

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define SUCCEEDS(call) EXPECT((call) == DENSE_OK)
#define REFUSES(call, part) EXPECT((call) == DENSE_ERROR_ARGUMENT && strstr(error.message, part) != NULL)

enum { kPrompt = 21, kNew = 4, kPagesEach = 2, kMostRanks = 2 };

static dense_error error;
static dense_info info;
static int failures;
static const dense_stream streams[kMostRanks] = {(dense_stream)77, (dense_stream)177};
static int (*allocate)(void**, size_t);
static int (*take_calls)(char*, size_t);
static int (*count_allocations)(int*);
static int (*current_context)(void**);
static int (*set_context)(void*);
static int (*retain_context)(void**, int);

static void expect(int holds, const char* condition, int line) {
  if (holds) return;
  printf("line %d: %s: %s\n", line, condition, error.message);
  ++failures;
}

static void find_driver(void) {
  int (*find)(const char*, void*, int, long, void*);
  *(void**)&find = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
  find("cuMemAlloc", (void*)&allocate, 12000, 0, NULL);
  find("mockTakeCalls", (void*)&take_calls, 12000, 0, NULL);
  find("mockAllocations", (void*)&count_allocations, 12000, 0, NULL);
  find("cuCtxGetCurrent", (void*)&current_context, 12000, 0, NULL);
  find("cuCtxSetCurrent", (void*)&set_context, 12000, 0, NULL);
  find("cuDevicePrimaryCtxRetain", (void*)&retain_context, 12000, 0, NULL);
}

// The emulator's memory is the host's, so this program can read and write it directly.
static void* zeros(int device, size_t bytes) {
  void* memory = NULL;
  void* context = NULL;
  retain_context(&context, device);
  set_context(context);
  allocate(&memory, bytes);
  set_context(NULL);
  return memset(memory != NULL ? memory : aligned_alloc(256, (bytes + 255) / 256 * 256), 0, bytes);
}

static dense_buffers make_buffers(int device, void** pools) {
  const size_t rows = info.max_tokens;
  dense_buffers buffers = {.device = device,
                           .workspace = zeros(device, info.workspace_bytes),
                           .workspace_bytes = info.workspace_bytes,
                           .token_ids = zeros(device, 4 * rows),
                           .positions = zeros(device, 4 * rows),
                           .sequence_ids = zeros(device, 4 * rows),
                           .sampling = zeros(device, 32 * rows),
                           .next_tokens = zeros(device, 4 * rows),
                           .logits = zeros(device, 4 * rows * info.logits_stride),
                           .keys = pools,
                           .values = pools + info.layers,
                           .pages = 2 * kPagesEach,
                           .page_table = zeros(device, 64),
                           .page_table_rows = 2,
                           .page_table_stride = kPagesEach};
  for (int pool = 0; pool < 2 * info.layers; ++pool)
    pools[pool] = zeros(device, (size_t)2 * buffers.pages * info.kv_heads * info.page_tokens * info.head_dim);
  for (int page = 0; page < buffers.pages; ++page) buffers.page_table[page] = buffers.pages - 1 - page;
  return buffers;
}

static void test_bad_buffers(const dense_buffers* good) {
  dense_model* model = (dense_model*)1;
  dense_buffers all[kMostRanks] = {good[0], good[1]};
  const int last = info.ranks - 1;
  dense_buffers* bad = &all[last];
  _Alignas(32) int32_t on_host[512];
  REFUSES(dense_get_info(NULL, &error), "null");
  REFUSES(dense_create(NULL, streams, &model, &error), "null");
  EXPECT(model == NULL && dense_create(good, streams, NULL, NULL) == DENSE_ERROR_ARGUMENT);
  bad->device = 5;
  EXPECT(dense_create(all, streams, &model, &error) == DENSE_ERROR_ENVIRONMENT);
  *bad = good[last];
  bad->positions = NULL;
  REFUSES(dense_create(all, streams, &model, &error), "positions is null");
  bad->positions = good[last].positions + 1;
  REFUSES(dense_create(all, streams, &model, &error), "aligned");
  bad->positions = on_host;
  REFUSES(dense_create(all, streams, &model, &error), "device memory");
  *bad = good[last];
  --bad->workspace_bytes;
  REFUSES(dense_create(all, streams, &model, &error), "workspace");
  REFUSES(dense_step(NULL, 1, 1, streams, &error), "model is null");
  dense_destroy(NULL);
  if (info.ranks == 1) return;
  *bad = good[last];
  bad->device = 0;
  REFUSES(dense_create(all, streams, &model, &error), "2 ranks on a GPU each");
  *bad = good[last];
  bad->keys = good[0].keys;
  REFUSES(dense_create(all, streams, &model, &error), "rank 1's keys[0] is another rank's too");
  *bad = good[last];
  --bad->pages;
  REFUSES(dense_create(all, streams, &model, &error), "the same pages");
}

static void test_bad_calls(dense_model* model) {
  dense_tensor tensor = {"model.embed_tokens.weight", zeros(0, 4096), DENSE_BFLOAT16, 2, {3, 5}};
  int32_t token = info.vocabulary;
  int32_t row = 0;
  dense_request request = {&token, 1, 1, 0, {0}, &row};
  REFUSES(dense_load_tensors(model, &tensor, 1, streams, &error), "has shape [3, 5]");
  tensor.data = NULL;
  REFUSES(dense_load_tensors(model, &tensor, 1, streams, &error), "null");
  REFUSES(dense_load_safetensors(model, NULL, streams, &error), "null");
  REFUSES(dense_step(model, 3, 3, streams, &error), "too large");
  REFUSES(dense_step(model, info.max_tokens + 1, 1, streams, &error), "no kernel");
  REFUSES(dense_step(model, 0, 0, streams, &error), "needs a sequence");
  REFUSES(dense_prefill(model, &token, 1, 0, 0, NULL, &row, streams, &error), "vocabulary");
  REFUSES(dense_prefill(model, &row, 1, 2, 0, NULL, &row, streams, &error), "page table");
  REFUSES(dense_prefill(model, &row, 1, 0, 2147483647, NULL, &row, streams, &error), "ends at");
  REFUSES(dense_generate(model, &request, 1, NULL, NULL, streams, &error), "vocabulary");
  token = 1;
  request.max_new_tokens = 2147483647;
  REFUSES(dense_generate(model, &request, 1, NULL, NULL, streams, &error), "never fit");
}

static int32_t decode(dense_model* model, const dense_buffers* buffers, int32_t token, int32_t position) {
  char calls[200];
  void* context = &calls;
  for (int rank = 0; rank < info.ranks; ++rank) {
    buffers[rank].token_ids[0] = token;
    buffers[rank].positions[0] = position;
    buffers[rank].sequence_ids[0] = 1;
    buffers[rank].sampling[0].counter = position;
  }
  take_calls(calls, sizeof calls);
  SUCCEEDS(dense_step(model, 1, 1, streams, &error));
  take_calls(calls, sizeof calls);
  current_context(&context);
  EXPECT(strcmp(calls, info.gpus == 1 ? "launch@77 " : "launch@77 launch@177 ") == 0 && context == NULL);
  SUCCEEDS(dense_check(model, streams, &error));
  EXPECT(memcmp(buffers[0].logits, buffers[info.ranks - 1].logits, sizeof(float) * info.vocabulary) == 0);
  return buffers->next_tokens[0];
}

static int end_the_second_early(void* seen, int32_t request, int32_t token) {
  *(int32_t*)seen += token >= 0;
  return request == 1;
}

static void test_prefill_then_steps_match_generate(dense_model* model, const dense_buffers* buffers) {
  int32_t prompt[kPrompt];
  int32_t stepped[kNew];
  int32_t generated[3][kNew];
  const dense_sampling sampling = {.temperature = 2, .seed = 9};
  int32_t row = -1;
  int32_t seen = 0;
  for (int index = 0; index < kPrompt; ++index) prompt[index] = (3 + 7 * index) % info.vocabulary;
  SUCCEEDS(dense_prefill(model, prompt, kPrompt, 1, 0, &sampling, &row, streams, &error));
  EXPECT(row == (kPrompt - 1) % info.max_tokens);
  stepped[0] = buffers->next_tokens[row];
  for (int index = 1; index < kNew; ++index)
    stepped[index] = decode(model, buffers, stepped[index - 1], kPrompt + index - 1);

  // The third waits for the second's slot, and then runs beside the first.
  dense_request requests[3] = {{prompt, kPrompt, kNew, 1, sampling, generated[0]},
                               {prompt, 2, kNew, 1, {0}, generated[1]},
                               {prompt, kPrompt, 2, 1, sampling, generated[2]}};
  SUCCEEDS(dense_generate(model, requests, 3, end_the_second_early, &seen, streams, &error));
  EXPECT(requests[0].new_token_count == kNew && memcmp(generated[0], stepped, sizeof stepped) == 0);
  EXPECT(requests[1].new_token_count == 1 && seen == kNew + 1 + 2);
  EXPECT(requests[2].new_token_count == 2 && memcmp(generated[2], stepped, 2 * sizeof *stepped) == 0);
}

int main(int count, char** arguments) {
  void* pools[kMostRanks][16];
  dense_buffers buffers[kMostRanks] = {{0}};
  dense_model* model = NULL;
  mixture_info other;
  int before = 0;
  int after = 0;
  find_driver();
  SUCCEEDS(dense_get_info(&info, &error));
  EXPECT(mixture_get_info(&other, NULL) == MIXTURE_OK && other.max_sequences == 1 && info.max_sequences == 2);
  for (int rank = 0; rank < info.ranks; ++rank) buffers[rank] = make_buffers(rank % info.gpus, pools[rank]);
  if (count == 2) {
    EXPECT(dense_create(buffers, streams, &model, &error) == DENSE_ERROR_ENVIRONMENT &&
           strstr(error.message, arguments[1]) != NULL);
    return failures;
  }

  test_bad_buffers(buffers);
  count_allocations(&before);
  SUCCEEDS(dense_create(buffers, streams, &model, &error));
  count_allocations(&after);
  EXPECT(after == before + info.ranks);  // the weights
  REFUSES(dense_step(model, 1, 1, streams, &error), "load the weights");
  SUCCEEDS(dense_load_safetensors(model, arguments[1], streams, &error));
  test_bad_calls(model);
  for (int bad = 3; bad + 1 < count; bad += 2)
    REFUSES(dense_load_safetensors(model, arguments[bad], streams, &error), arguments[bad + 1]);

  FILE* logits = fopen(arguments[2], "wb");
  for (int position = 0; position < 3; ++position) {
    decode(model, buffers, 5 + position, position);
    fwrite(buffers->logits, sizeof(float), info.vocabulary, logits);
  }
  fclose(logits);
  test_prefill_then_steps_match_generate(model, buffers);
  count_allocations(&before);
  dense_destroy(model);
  count_allocations(&after);
  EXPECT(after == before - info.ranks);
  return failures;
}
