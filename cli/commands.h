#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/ir/cards.h"
#include "tuner/tune.h"
#include "validate/generate.h"
#include "workloads/draft.h"

namespace megaloom::cli {

inline std::filesystem::path own_program() {
  std::error_code ignored;  // most commands start no other process
  return std::filesystem::read_symlink("/proc/self/exe", ignored);
}

/// The command line, parsed. Each command takes only the flags that it reads.
struct Options {
  std::string workload;
  int layers = 0;  ///< 0 for all
  Precision precision;
  DraftRequest draft;
  Knobs pinned;
  bool pins_are_stored = false;
  std::vector<int> batches;   ///< none for the default
  std::vector<int> contexts;  ///< none for the default
  int prompt = 0;             ///< tokens of one prompt, in place of a batch
  int ranks = 0;              ///< 0 for as many as there are devices
  std::vector<int> devices;
  Link link;
  std::string routing;
  std::string device;
  std::string target;
  std::string like;  ///< a card whose code runs here in its place
  bool json = false;
  std::string winners;  ///< a database whose winners stand in for the default knobs

  std::vector<std::string> written;  ///< the value of every flag that names an output file
  std::vector<std::string> read;     ///< every other argument, since any may name an input

  std::string remote;                                      ///< a command that starts Megaloom on another machine
  std::vector<std::pair<std::string, std::string>> given;  ///< each flag by its long name, with its value

  std::string output;
  bool dump_ir = false;

  GenerationRequest generation = {.new_tokens = 16};
  bool ignore_eos = false;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::string generating_flag;  ///< one that was given, and that only a language model takes
  std::string logits;
  std::string saved_routing;
  std::optional<float> repetition_penalty;

  std::string requests;
  int chunk = kUsualStepTokens;
  int kv_tokens = 0;  ///< 0 for as many as are needed and fit

  int steps = 1;
  std::string perfetto;
  std::string csv;
  std::string diff;
  std::string costs;
  bool skips_advice = false;

  std::string database = "megaloom.db";
  TuneSettings tuning;

  std::string recording;
  std::string executor = "local";
  ExecutorSettings processes = {own_program()};
  std::vector<std::string> sbatch_arguments;
  std::string orders;

  int study = 0;  ///< 0 for all
  int top = 0;
  std::vector<int> compared;
  std::vector<int> deleted;
  std::vector<std::string> merged;
  std::string t4;
  std::string html;

  double tolerance_percent = 3;
  std::string junit;
  std::string markdown;

  std::string prefix;
  bool force = false;

  std::vector<std::string> passed_on;

  [[nodiscard]] StepShapes shapes() const { return {batches, contexts, prompt, routing}; }
};

void doctor(const Options& options);
void inspect(const Options& options);
void compile(const Options& options);
void run(const Options& options);
void run_program(const Options& options, const Workload& workload);
void graph(const Options& options);
void bench(const Options& options);
void profile(const Options& options);
void tune(const Options& options);
void results(const Options& options);
void check(const Options& options);
void calibrate(const Options& options);
void export_bundle(const Options& options);
void gui(const Options& options);
void chat(const Options& options);
void serve(const Options& options);
void worker(const Options& options);
void agent(const Options& options);
/// In place of any command that takes --remote.
void run_remotely(const std::string& command, const Options& options);

/// The command that the arguments ask for, ready to run. Asking for help is a command too.
std::function<void()> parse_arguments(int count, const char* const* arguments);

}  // namespace megaloom::cli
