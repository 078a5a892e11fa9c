// What the C programs that serve from the generic library share.

#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "megaloom/runtime.h"

static _Thread_local megaloom_error error;

#define REQUIRE(condition) require(condition, #condition, __LINE__)
#define SUCCEEDS(call) REQUIRE((call) == MEGALOOM_OK)

static void require(int holds, const char* condition, int line) {
  if (holds) return;
  printf("line %d: %s: %s\n", line, condition, error.message);
  exit(1);
}

/// With seeded weights.
static megaloom_model* open_model(const char* folder, megaloom_setup setup, megaloom_info* info) {
  megaloom_package* package = NULL;
  megaloom_model* model = NULL;
  SUCCEEDS(megaloom_open_package(folder, &package, &error));
  SUCCEEDS(megaloom_get_package_info(package, info, &error));
  setup.package = package;
  SUCCEEDS(megaloom_create_with(&setup, NULL, &model, &error));
  megaloom_close_package(package);
  SUCCEEDS(megaloom_load_random(model, NULL, &error));
  return model;
}

static megaloom_event next_event(megaloom_model* model) {
  megaloom_event event;
  int32_t count = 0;
  SUCCEEDS(megaloom_poll(model, &event, 1, &count, 120 * 1000 * 1000, NULL, &error));
  REQUIRE(count == 1);
  return event;
}

static int32_t draw(unsigned* seed, int32_t end) { return rand_r(seed) % end; }
