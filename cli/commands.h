#pragma once

#include <string>
#include <vector>

#include "core/ir/knobs.h"
#include "core/ir/sampling.h"

namespace megaloom::cli {

/// The command line, parsed. Each command takes only the flags that it reads.
struct Options {
  std::string workload;
  int layers = 0;  ///< 0 for all
  Knobs pinned;
  std::vector<int> batches;   ///< none for the default
  std::vector<int> contexts;  ///< none for the default
  int prompt = 0;             ///< tokens of one prompt, in place of a batch
  std::string device;
  std::string target;
  bool json = false;

  std::string output;
  bool dump_ir = false;

  std::vector<std::vector<int>> prompts;
  int new_tokens = 16;
  bool ignore_eos = false;
  std::string logits;
  Sampling sampling;

  std::string requests;
  int chunk = 512;
  int kv_tokens = 0;  ///< 0 for as many as are needed and fit

  int steps = 1;
  std::string perfetto;
  std::string csv;
  std::string diff;

  std::string database = "megaloom.db";
  double budget_seconds = 60;
  int trials = 100;
  unsigned seed = 0;
};

void doctor(const Options& options);
void inspect(const Options& options);
void compile(const Options& options);
void run(const Options& options);
void bench(const Options& options);
void bench_requests(const Options& options);
void profile(const Options& options);
void tune(const Options& options);

}  // namespace megaloom::cli
