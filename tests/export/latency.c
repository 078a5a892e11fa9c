// Times one bundle as a client sees it, and prints JSON: the time between tokens at each context, and the time to the
// first token of a second turn.
// Usage: megaloom-latency BUNDLE CONTEXT...

#include <math.h>
#include <time.h>

#include "serving_client.h"

enum { kSteps = 64, kFirstTurn = 4000, kSecondTurn = 50, kTurns = 9, kLongest = 1 << 15 };

static megaloom_model* model;
static megaloom_info info;
static int32_t tokens[kLongest];
static unsigned seed;

static double now_us(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

static int compare(const void* left, const void* right) {
  return (*(const double*)left > *(const double*)right) - (*(const double*)left < *(const double*)right);
}

static double median(double* values, int count) {
  qsort(values, count, sizeof *values, compare);
  return values[count / 2];
}

static void draw_tokens(int32_t first, int32_t end) {
  while (first < end) tokens[first++] = draw(&seed, info.vocabulary);
}

/// Returns the first event. Any new tokens go behind the prompt.
static megaloom_event begin(megaloom_submission submission) {
  int64_t id = -1;
  submission.prompt = tokens;
  submission.ignores_eos = 1;
  SUCCEEDS(megaloom_submit(model, &submission, &id, &error));
  const megaloom_event first = next_event(model);
  tokens[first.position] = first.token;
  return first;
}

/// Over the steps that end at `context`.
static double time_between_tokens(int32_t context) {
  double gaps[kSteps];
  draw_tokens(0, context);
  begin((megaloom_submission){.prompt_length = context - kSteps, .max_new_tokens = kSteps + 1});
  for (int step = 0; step < kSteps; ++step) {
    const double start = now_us();
    const megaloom_event event = next_event(model);
    gaps[step] = now_us() - start;
    tokens[event.position] = event.token;
  }
  return median(gaps, kSteps);
}

/// Of the tokens that both hold to be among the likeliest. They must share most.
static float distance_between(const megaloom_event* cached, const megaloom_event* uncached) {
  float worst = 0;
  int shared = 0;
  for (int left = 0; left < cached->top_count; ++left) {
    for (int right = 0; right < uncached->top_count; ++right) {
      if (cached->top_tokens[left] != uncached->top_tokens[right]) continue;
      worst = fmaxf(worst, fabsf(cached->top_logprobs[left] - uncached->top_logprobs[right]));
      ++shared;
    }
  }
  REQUIRE(shared > MEGALOOM_MAX_TOP_LOGPROBS / 2);
  return worst;
}

static void time_second_turns(void) {
  double times[kTurns];
  float worst = 0;
  time_between_tokens(kFirstTurn - 1);
  for (int turn = 0; turn < kTurns; ++turn) {
    megaloom_submission submission = {.prompt_length = kFirstTurn + kSecondTurn,
                                      .max_new_tokens = 1,
                                      .logprobs = 1,
                                      .top_logprobs = MEGALOOM_MAX_TOP_LOGPROBS};
    draw_tokens(kFirstTurn, kFirstTurn + kSecondTurn);
    const double start = now_us();
    const megaloom_event cached = begin(submission);
    times[turn] = now_us() - start;
    REQUIRE(cached.cached_tokens == (kFirstTurn - 1) / info.page_tokens * info.page_tokens);
    submission.skips_prefix_cache = 1;
    const megaloom_event uncached = begin(submission);
    REQUIRE(uncached.cached_tokens == 0);
    worst = fmaxf(worst, distance_between(&cached, &uncached));
  }
  printf("\"second_turn_us\": %.0f, \"second_turn_logprob_error\": %.4f", median(times, kTurns), worst);
}

int main(int count, char** arguments) {
  REQUIRE(count > 2);
  model = open_model(arguments[1], (megaloom_setup){.sequences = 1, .context = kLongest}, &info);
  printf("{\"per_token_us\": {");
  for (int index = 2; index < count; ++index) {
    const int32_t context = (int32_t)strtol(arguments[index], NULL, 10);
    REQUIRE(context > kSteps && context < kLongest);
    printf("%s\"%d\": %.1f", index > 2 ? ", " : "", context, time_between_tokens(context));
  }
  printf("}, ");
  time_second_turns();
  printf("}\n");
  megaloom_destroy(model);
  return 0;
}
