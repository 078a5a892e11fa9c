// A serving team's C program, with two bundles linked in. It runs on the emulated driver.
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

enum { kPrompt = 21, kNew = 4, kPagesEach = 2 };

static dense_error error;
static dense_info info;
static int failures;
static dense_stream stream = (dense_stream)77;
static int (*allocate)(void**, size_t);
static int (*take_calls)(char*, size_t);
static int (*count_allocations)(int*);
static int (*current_context)(void**);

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
}

// The emulator's memory is the host's, so this program can read and write it directly.
static void* zeros(size_t bytes) {
  void* memory = NULL;
  allocate(&memory, bytes);
  return memset(memory != NULL ? memory : aligned_alloc(256, (bytes + 255) / 256 * 256), 0, bytes);
}

static dense_buffers make_buffers(void** pools) {
  const size_t rows = info.max_tokens;
  dense_buffers buffers = {zeros(4 * rows),
                           zeros(4 * rows),
                           zeros(4 * rows),
                           zeros(32 * rows),
                           zeros(4 * rows),
                           zeros(4 * rows * info.logits_stride),
                           pools,
                           pools + info.layers,
                           2 * kPagesEach,
                           zeros(64),
                           2,
                           kPagesEach,
                           zeros(info.workspace_bytes),
                           info.workspace_bytes};
  for (int pool = 0; pool < 2 * info.layers; ++pool)
    pools[pool] = zeros((size_t)2 * buffers.pages * info.kv_heads * info.page_tokens * info.head_dim);
  for (int page = 0; page < buffers.pages; ++page) buffers.page_table[page] = buffers.pages - 1 - page;
  return buffers;
}

static void test_bad_buffers(dense_buffers good) {
  dense_model* model = (dense_model*)1;
  dense_buffers bad = good;
  _Alignas(32) int32_t on_host[512];
  REFUSES(dense_get_info(NULL, &error), "null");
  REFUSES(dense_create(0, NULL, stream, &model, &error), "null");
  EXPECT(model == NULL && dense_create(0, &good, stream, NULL, NULL) == DENSE_ERROR_ARGUMENT);
  EXPECT(dense_create(5, &good, stream, &model, &error) == DENSE_ERROR_ENVIRONMENT);
  bad.positions = NULL;
  REFUSES(dense_create(0, &bad, stream, &model, &error), "positions is null");
  bad.positions = good.positions + 1;
  REFUSES(dense_create(0, &bad, stream, &model, &error), "aligned");
  bad.positions = on_host;
  REFUSES(dense_create(0, &bad, stream, &model, &error), "device memory");
  bad = good;
  --bad.workspace_bytes;
  REFUSES(dense_create(0, &bad, stream, &model, &error), "workspace");
  REFUSES(dense_step(NULL, 1, 1, stream, &error), "model is null");
  dense_destroy(NULL);
}

static void test_bad_calls(dense_model* model) {
  dense_tensor tensor = {"model.embed_tokens.weight", zeros(4096), DENSE_BFLOAT16, 2, {3, 5}};
  int32_t token = info.vocabulary;
  int32_t row = 0;
  dense_request request = {&token, 1, 1, 0, {0}, &row};
  REFUSES(dense_load_tensors(model, &tensor, 1, stream, &error), "has shape [3, 5]");
  tensor.data = NULL;
  REFUSES(dense_load_tensors(model, &tensor, 1, stream, &error), "null");
  REFUSES(dense_load_safetensors(model, NULL, stream, &error), "null");
  REFUSES(dense_step(model, 3, 3, stream, &error), "too large");
  REFUSES(dense_step(model, info.max_tokens + 1, 1, stream, &error), "no kernel");
  REFUSES(dense_step(model, 0, 0, stream, &error), "needs a sequence");
  REFUSES(dense_prefill(model, &token, 1, 0, 0, NULL, &row, stream, &error), "vocabulary");
  REFUSES(dense_prefill(model, &row, 1, 2, 0, NULL, &row, stream, &error), "page table");
  REFUSES(dense_prefill(model, &row, 1, 0, 2147483647, NULL, &row, stream, &error), "ends at");
  REFUSES(dense_generate(model, &request, 1, NULL, NULL, stream, &error), "vocabulary");
  token = 1;
  request.max_new_tokens = 2147483647;
  REFUSES(dense_generate(model, &request, 1, NULL, NULL, stream, &error), "never fit");
}

static int32_t decode(dense_model* model, const dense_buffers* buffers, int32_t token, int32_t position) {
  char calls[200];
  void* context = &calls;
  buffers->token_ids[0] = token;
  buffers->positions[0] = position;
  buffers->sequence_ids[0] = 1;
  take_calls(calls, sizeof calls);
  SUCCEEDS(dense_step(model, 1, 1, stream, &error));
  take_calls(calls, sizeof calls);
  current_context(&context);
  EXPECT(strcmp(calls, "launch@77 ") == 0 && context == NULL);
  SUCCEEDS(dense_check(model, stream, &error));
  return buffers->next_tokens[0];
}

static int end_the_second_early(void* seen, int32_t request, int32_t token) {
  *(int32_t*)seen = token;
  return request == 1;
}

static void test_prefill_then_steps_match_generate(dense_model* model, const dense_buffers* buffers) {
  int32_t prompt[kPrompt];
  int32_t stepped[kNew];
  int32_t generated[2][kNew];
  int32_t row = -1;
  int32_t seen = -1;
  for (int index = 0; index < kPrompt; ++index) prompt[index] = (3 + 7 * index) % info.vocabulary;
  SUCCEEDS(dense_prefill(model, prompt, kPrompt, 1, 0, NULL, &row, stream, &error));
  EXPECT(row == (kPrompt - 1) % info.max_tokens);
  stepped[0] = buffers->next_tokens[row];
  for (int index = 1; index < kNew; ++index)
    stepped[index] = decode(model, buffers, stepped[index - 1], kPrompt + index - 1);

  dense_request requests[2] = {{prompt, kPrompt, kNew, 1, {0}, generated[0]}, {prompt, 2, kNew, 1, {0}, generated[1]}};
  SUCCEEDS(dense_generate(model, requests, 2, end_the_second_early, &seen, stream, &error));
  EXPECT(requests[0].new_token_count == kNew && memcmp(generated[0], stepped, sizeof stepped) == 0);
  EXPECT(requests[1].new_token_count == 1 && seen == stepped[kNew - 1]);
}

int main(int count, char** arguments) {
  void* pools[16];
  dense_model* model = NULL;
  mixture_info other;
  int before = 0;
  int after = 0;
  find_driver();
  SUCCEEDS(dense_get_info(&info, &error));
  EXPECT(mixture_get_info(&other, NULL) == MIXTURE_OK && other.vocabulary == 200 && info.vocabulary != 200);
  const dense_buffers buffers = make_buffers(pools);
  if (count == 2) {
    EXPECT(dense_create(0, &buffers, stream, &model, &error) == DENSE_ERROR_ENVIRONMENT &&
           strstr(error.message, arguments[1]) != NULL);
    return failures;
  }

  test_bad_buffers(buffers);
  count_allocations(&before);
  SUCCEEDS(dense_create(0, &buffers, stream, &model, &error));
  count_allocations(&after);
  EXPECT(after == before + 1);  // the weights
  REFUSES(dense_step(model, 1, 1, stream, &error), "load the weights");
  SUCCEEDS(dense_load_safetensors(model, arguments[1], stream, &error));
  test_bad_calls(model);
  for (int bad = 3; bad + 1 < count; bad += 2)
    REFUSES(dense_load_safetensors(model, arguments[bad], stream, &error), arguments[bad + 1]);

  FILE* logits = fopen(arguments[2], "wb");
  for (int position = 0; position < 3; ++position) {
    decode(model, &buffers, 5 + position, position);
    fwrite(buffers.logits, sizeof(float), info.vocabulary, logits);
  }
  fclose(logits);
  test_prefill_then_steps_match_generate(model, &buffers);
  count_allocations(&before);
  dense_destroy(model);
  count_allocations(&after);
  EXPECT(after == before - 1);
  return failures;
}
