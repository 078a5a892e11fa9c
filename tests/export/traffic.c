// Two threads submit and cancel at random while a third polls, in a cache too small for what runs at once. Then each
// request is scored alone, and must have got the same log-probabilities.
// Usage: megaloom-traffic BUNDLE REQUESTS

#include <math.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "serving_client.h"

enum { kClients = 2, kMostPending = 24, kLongestPrompt = 40, kMostNew = 100, kLongest = kLongestPrompt + kMostNew };
static const float kRounding = 0.25F;

typedef struct Record {
  int32_t tokens[kLongest];
  float logprobs[kLongest];
  int32_t prompt_length;
  int32_t length;
  int32_t most_length;
  int32_t finish;
  int is_greedy;
  int is_cancelled;
} Record;

static megaloom_model* model;
static megaloom_info info;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;  // of what follows
static Record* records;
static int32_t total;
static int32_t submitted;
static int32_t ended;

/// Returns a request to cancel, if it is not negative.
static int64_t submit_one(void) {
  unsigned state = 2654435761U * submitted;
  unsigned* seed = &state;
  Record* record = &records[submitted];
  // Three system prompts, so that prefixes are shared.
  unsigned prefix_seed = draw(seed, 3);
  const int32_t prefix_length = draw(seed, kLongestPrompt);
  record->length = record->prompt_length = 1 + draw(seed, kLongestPrompt);
  for (int32_t at = 0; at < record->length; ++at)
    record->tokens[at] = draw(at < prefix_length ? &prefix_seed : seed, info.vocabulary);
  record->most_length = record->length + (draw(seed, 2) == 0 ? 1 + draw(seed, 8) : kMostNew - draw(seed, 40));
  record->is_greedy = draw(seed, 2);
  const megaloom_submission submission = {.prompt = record->tokens,
                                          .prompt_length = record->length,
                                          .max_new_tokens = record->most_length - record->length,
                                          .sampling = {.temperature = record->is_greedy ? 0 : 1, .seed = submitted},
                                          .logprobs = 1};
  int64_t id = -1;
  SUCCEEDS(megaloom_submit(model, &submission, &id, &error));
  REQUIRE(id == submitted++);
  return draw(seed, 4) == 0 ? id - draw(seed, 1 + draw(seed, kMostPending)) : -1;
}

static void* run_client(void* seed) {
  for (int is_done = 0; !is_done; usleep(draw(seed, 400))) {
    int64_t victim = -1;
    pthread_mutex_lock(&lock);
    is_done = submitted == total;
    if (!is_done && submitted - ended < kMostPending) victim = submit_one();
    if (victim >= 0) records[victim].is_cancelled = 1;
    pthread_mutex_unlock(&lock);
    if (victim >= 0) SUCCEEDS(megaloom_cancel(model, victim, &error));
  }
  return NULL;
}

static void take(const megaloom_event* event) {
  pthread_mutex_lock(&lock);
  Record* record = &records[event->request];
  REQUIRE(record->finish == MEGALOOM_RUNNING && event->position == record->length);
  if (event->token >= 0) {
    REQUIRE(record->length < record->most_length);
    record->logprobs[record->length] = event->logprob;
    record->tokens[record->length++] = event->token;
  }
  record->finish = event->finish;
  ended += event->finish != MEGALOOM_RUNNING;
  REQUIRE(event->finish <= MEGALOOM_FINISH_CANCELLED);
  REQUIRE(event->finish != MEGALOOM_FINISH_CANCELLED || record->is_cancelled);
  REQUIRE(event->finish != MEGALOOM_FINISH_LENGTH || record->length == record->most_length);
  pthread_mutex_unlock(&lock);
}

/// The largest difference between a request's log-probabilities and those that its tokens get alone.
static float distance_from_solo(const Record* record) {
  const megaloom_submission solo = {.prompt = record->tokens,
                                    .prompt_length = record->length,
                                    .max_new_tokens = 1,
                                    .prompt_logprobs = 1,
                                    .top_logprobs = 1,
                                    .skips_prefix_cache = 1};
  int64_t id = -1;
  float worst = 0;
  SUCCEEDS(megaloom_submit(model, &solo, &id, &error));
  for (int32_t position = 1; position < record->length; ++position) {
    const megaloom_event event = next_event(model);
    REQUIRE(event.is_prompt && event.position == position);
    if (position < record->prompt_length) continue;
    const float distance = fabsf(event.logprob - record->logprobs[position]);
    REQUIRE(distance < kRounding && (!record->is_greedy || event.top_logprobs[0] - event.logprob < kRounding));
    worst = fmaxf(worst, distance);
  }
  REQUIRE(next_event(model).finish != MEGALOOM_RUNNING);
  return worst;
}

int main(int count, char** arguments) {
  REQUIRE(count == 3);
  total = (int32_t)strtol(arguments[2], NULL, 10);
  records = calloc(total, sizeof *records);
  model = open_model(arguments[1], (megaloom_setup){.context = kLongest, .kv_tokens = 2 * kLongest}, &info);

  pthread_t clients[kClients];
  unsigned seeds[kClients] = {11, 12};
  for (int client = 0; client < kClients; ++client) pthread_create(&clients[client], NULL, run_client, &seeds[client]);
  while (ended < total) {
    const megaloom_event event = next_event(model);
    take(&event);
  }
  for (int client = 0; client < kClients; ++client) pthread_join(clients[client], NULL);

  megaloom_statistics statistics;
  SUCCEEDS(megaloom_get_statistics(model, &statistics, &error));
  REQUIRE(statistics.running == 0 && statistics.waiting == 0 && statistics.free_pages == statistics.pages);
  float worst = 0;
  int32_t cancelled = 0;
  for (const Record* record = records; record < records + total; ++record) {
    if (record->length > record->prompt_length) worst = fmaxf(worst, distance_from_solo(record));
    cancelled += record->finish == MEGALOOM_FINISH_CANCELLED;
  }
  printf(
      "%d requests, %d cancelled, %ld preemptions, %ld cached tokens, %d of %d pages free; log-probabilities within "
      "%.3f of solo runs\n",
      total, cancelled, (long)statistics.preemptions, (long)statistics.cached_tokens, statistics.free_pages,
      statistics.pages, worst);
  REQUIRE(cancelled > 0 && statistics.preemptions > 0 && statistics.cached_tokens > 0);
  megaloom_destroy(model);
  free(records);
  return 0;
}
