#include "cli/arguments.h"

#include <CLI/CLI.hpp>
#include <charconv>
#include <cstring>
#include <sstream>

#include "cli/commands.h"
#include "cli/selection.h"
#include "core/precision_text.h"
#include "core/support/error.h"
#include "core/support/numbers.h"
#include "core/support/outputs.h"
#include "core/support/text.h"
#include "core/version.h"
#include "workloads/requests.h"

namespace megaloom::cli {
namespace {

constexpr int kLargest = 1 << 30;
constexpr const char* kOutputs = "Outputs";

template <class Number>
std::vector<Number> parse_list(const char* flag, const std::string& text, Number least, Number most = kLargest) {
  std::vector<Number> values = parse_numbers(flag, text, least, most);
  if (values.empty()) throw InputError("{} is empty; give it numbers, as in 1,2,3", flag);
  return values;
}

std::string is_named(const std::string& path) { return path.empty() ? "names no file" : ""; }

double parse_seconds(const char* flag, const std::string& text) {
  const std::map<std::string, double> units = {{"", 1}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}};
  double seconds = 0;
  for (const char* at = text.c_str(); *at != '\0' && seconds >= 0;) {
    double count = -1;
    at = std::from_chars(at, text.c_str() + text.size(), count, std::chars_format::fixed).ptr;
    const std::string unit(at, std::strcspn(at, "0123456789"));
    seconds = count >= 0 && units.contains(unit) ? seconds + count * units.at(unit) : -1;
    at += unit.size();
  }
  if (seconds <= 0 || seconds > 1e8) throw InputError("{}: '{}' is not a time such as 90s, 1m30s or 2h", flag, text);
  return seconds;
}

class Command {
 public:
  Command(CLI::App& app, Options& options, const char* name, const char* description)
      : app_(*app.add_subcommand(name, description)), options_(options) {
    app_.add_flag("--json", options.json, "Print one JSON object");
  }

  CLI::App* operator->() { return &app_; }

  /// A flag that may be given many times, with one value each.
  CLI::Option* each(const char* flag, const std::function<void(const std::string&)>& take, const char* description) {
    return app_.add_option(flag)
        ->description(description)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
        ->each(take);
  }

  void count(const char* flag, int& value, const char* description, int most = kLargest) {
    const auto take = [flag, &value, most](const std::string& text) {
      const std::vector<int> values = parse_list(flag, text, 1);
      if (values.size() > 1) throw InputError("{} takes one number, not '{}'", flag, text);
      if (values.front() > most) throw InputError("{} is at most {}, not {}", flag, most, values.front());
      value = values.front();
    };
    each(flag, take, description)->type_name("N");
  }

  void list(const char* flag, std::vector<int>& values, const char* description) {
    const auto take = [flag, &values](const std::string& text) {
      for (const int value : parse_list(flag, text, 1)) values.push_back(value);
    };
    each(flag, take, description)->type_name("N,...");
  }

  template <class Number>
  void number(const char* flag, Number& value, std::type_identity_t<Number> least, std::type_identity_t<Number> most,
              const char* description) {
    const auto take = [=, &value](const std::string& text) { value = parse_number(flag, text, least, most); };
    each(flag, take, description)->type_name("N");
  }

  /// A negative seed wraps around.
  template <class Seed>
  void seed(Seed& value, const char* description) {
    const auto take = [&value](const std::string& text) {
      value = text.starts_with('-') ? static_cast<Seed>(parse_number<int64_t>("--seed", text, INT64_MIN, 0))
                                    : parse_number<Seed>("--seed", text, 0, std::numeric_limits<Seed>::max());
    };
    each("--seed", take, description)->type_name("N");
  }

  /// Before the command runs, what such a flag names is checked against everything that the command reads.
  template <class Paths>
  CLI::Option* output(const char* flag, Paths& paths, const char* description) {
    return app_.add_option(flag, paths, description)->group(kOutputs)->type_name("FILE")->allow_extra_args(false);
  }

  void duration(const char* flag, double& seconds, const char* description) {
    each(
        flag, [flag, &seconds](const std::string& text) { seconds = parse_seconds(flag, text); }, description)
        ->type_name("TIME");
  }

  /// For a command that is another program: it gets every argument, --help included.
  void pass_on() {
    app_.set_help_flag();
    app_.remove_option(app_.get_option("--json"));
    app_.prefix_command()->callback([&app = app_, &options = options_] { options.passed_on = app.remaining(); });
  }

  Command& stored() {
    app_.add_option("--db", options_.database, "The SQLite file of trials")->capture_default_str();
    return *this;
  }

  Command& tuned() {
    app_.add_option("--db", options_.winners, "Use the winners in this database; --set overrides single knobs")
        ->check(is_named);
    return *this;
  }

  /// For commands that run trials in workers. They have --target already.
  Command& executed() {
    app_.add_option("--replay", options_.recording, "Take times from the trials in this database, in place of a GPU")
        ->excludes("--target");
    app_.add_option("--executor", options_.executor, "Where trial processes run (default local)")
        ->check(CLI::IsMember({"local", "slurm"}));
    count("--jobs", options_.jobs, "Trial processes: GPUs here (default all), or tasks of a Slurm array (default 4)");
    duration("--timeout", options_.timeout_seconds, "After which a trial process is killed (default 5m)");
    each(
        "--sbatch", [&all = options_.sbatch_arguments](const std::string& text) { all.push_back(text); },
        "An argument for sbatch, as in --sbatch=--partition=gpu")
        ->type_name("ARGUMENT");
    return *this;
  }

  Command& model() {
    app_.add_option("WORKLOAD", options_.workload,
                    "A preset, a Hugging Face folder or cached model id, a config.json, or a graph file")
        ->required();
    count("--layers", options_.layers, "Keep only the first layers");
    app_.add_option("--quantize", options_.precision.quantize, "Round the layers' weights to this format, at load")
        ->check(CLI::IsMember(quantize_choices()));
    app_.add_option("--kv-cache", options_.precision.kv_cache, "The type of the KV cache (default bf16)")
        ->check(CLI::IsMember(kv_cache_choices()));
    return *this;
  }

  Command& workload() {
    model();
    const auto pin = [&pinned = options_.pinned](const std::string& text) {
      const std::size_t equals = text.find('=');
      if (equals == std::string::npos) throw InputError("--set takes KNOB=VALUE, not '{}'", text);
      pinned[text.substr(0, equals)] = text.substr(equals + 1);
    };
    each("--set", pin, "Fix a knob (a compiler setting) at a value; inspect lists them")->type_name("KNOB=VALUE");
    (*this)->add_flag("--stored", options_.pins_are_stored)->group("");  // internal, for the workbench
    count("--tp", options_.ranks, "Tensor parallelism: shard the model over this many ranks");
    each(
        "--devices", [&all = options_.devices](const std::string& text) { all = parse_list("--devices", text, 0); },
        "The GPU of each rank: 0,1 or, to share one, 0,0")
        ->type_name("N,...");
    return *this;
  }

  Command& shapes() {
    list("--batch", options_.batches, "Sequences per step, or a program's tokens (default 1)");
    list("--context", options_.contexts, "Context length of each sequence (default 128)");
    app_.add_option("--routing", options_.routing,
                    "Where tokens go among experts: uniform (default), skewed, or a file");
    app_.add_option("--target", options_.target,
                    "The GPU to plan and predict for: h100, h200, or a file from calibrate");
    const auto take = [&link = options_.link](const std::string& text) {
      const std::vector<double> given = parse_numbers("--link", text, 1e-3, 1e6);
      if (given.size() != 2) throw InputError("--link takes a rate and a latency, as in 450,2");
      link = {given[0], 1e3 * given[1]};
    };
    each("--link", take,
         "The interconnect that predictions assume: GB/s out of each GPU, and microseconds (default 450,2)")
        ->type_name("RATE,LATENCY");
    return *this;
  }

  Command& prompt() {
    count("--prompt", options_.prompt, "In place of a batch, one prefill step of this many tokens");
    app_.get_option("--prompt")->excludes("--batch");
    return *this;
  }

  Command& serving() {
    count("--chunk", options_.chunk, "Token budget of a step, for chunked prefill (default 512)", kMaxStepTokens);
    count("--kv-tokens", options_.kv_tokens,
          "Positions in the KV cache; when it is full, requests wait or are preempted");
    return *this;
  }

  Command& measured() {
    app_.add_option("--device", options_.device, "Measure on the GPU, or fail")
        ->check(CLI::IsMember({"cuda"}))
        ->excludes("--target");
    return *this;
  }

 private:
  CLI::App& app_;
  Options& options_;
};

void add_run(CLI::App& app, Options& options) {
  Command command = Command(app, options, "run", "Generate tokens, or run a graph file").workload().serving().tuned();
  command->add_option("--device", options.device, "Where to run (default cuda)")
      ->check(CLI::IsMember({"cuda", "emulator", "reference"}));
  const auto take = [&options](const std::string& text) {
    options.prompts.push_back(parse_list("--prompt-ids", text, 0));
  };
  command.each("--prompt-ids", take, "One sequence's token ids; repeat it for a batch")->type_name("ID,...");
  const auto read = [&options](const std::string& path) {
    std::ranges::move(read_prompts(path), std::back_inserter(options.prompts));
  };
  command.each("--prompts", read, "Token ids, a sequence on each line; - for standard input")->type_name("FILE");
  command.count("--new-tokens", options.new_tokens, "Tokens to generate for each sequence (default 16)");
  Sampling& sampling = options.sampling;
  command.number("--temperature", sampling.temperature, 0, 1e3F, "Sampling temperature; 0, the default, is greedy");
  command.number("--top-k", sampling.top_k, 0, kLargest, "Sample from the best k tokens; 0 for all");
  command.number("--top-p", sampling.top_p, 0, 1, "Sample from the best tokens that hold this much probability");
  const auto penalize = [&options](const std::string& text) {
    options.repetition_penalty = parse_number("--repetition-penalty", text, 1e-3F, 1e3F);
  };
  command.each("--repetition-penalty", penalize, "Above 1, repeats are less likely (default: the checkpoint's)")
      ->type_name("N");
  command.seed(sampling.seed, "Seeds the first prompt's sampling; each later prompt adds one");
  command->add_flag("--ignore-eos", options.ignore_eos, "Go on past an end-of-sequence token");
  command.output("--logits", options.logits, "Write every new token's logits to a safetensors file");
  command.output("--save-routing", options.saved_routing, "Write every new token's experts to a file for --routing");
  command
      .each(
          "--inputs", [&options](const std::string& path) { options.inputs.push_back(path); },
          "A program's inputs, as safetensors; repeat it for more steps")
      ->type_name("FILE");
  command.output("--outputs", options.outputs, "Where to write the outputs of each");
  command->callback([app = command.operator->(), &options] {
    for (const char* flag :
         {"--prompt-ids", "--prompts", "--new-tokens", "--temperature", "--top-k", "--top-p", "--repetition-penalty",
          "--seed", "--ignore-eos", "--logits", "--save-routing", "--chunk", "--kv-tokens"}) {
      if (app->count(flag) > 0) options.generating_flag = flag;
    }
  });
}

void add_profile(CLI::App& app, Options& options) {
  Command command = Command(app, options, "profile", "Explain where a step's time goes; WORKLOAD may be a saved trace")
                        .workload()
                        .shapes()
                        .prompt()
                        .measured()
                        .tuned();
  command.count("--steps", options.steps, "Steps to record (default 1)");
  command.output("-o,--output", options.output, "Save the trace");
  command.output("--perfetto", options.perfetto, "Write Chrome trace JSON");
  command.output("--csv", options.csv, "Write a row per task");
  command->add_option("--diff", options.diff, "Compare with an earlier trace, by operator");
}

void add_tune(CLI::App& app, Options& options) {
  Command command = Command(app, options, "tune", "Search for the fastest correct kernel")
                        .workload()
                        .shapes()
                        .measured()
                        .stored()
                        .executed();
  command->get_option("--replay")->excludes("--device");
  command.duration("--budget", options.budget_seconds, "Time to search, over all shapes: 90s, 1m30s, 2h (default 60s)");
  command.count("--trials", options.trials, "Trials over all shapes at most, stored ones included");
  const auto weigh = [&all = options.weights](const std::string& text) {
    std::ranges::copy(parse_list("--weights", text, 1e-6, 1e9), std::back_inserter(all));
  };
  command.each("--weights", weigh, "Each shape's share of the search, batch by batch")->type_name("W,...");
  const auto vary = [&varied = options.varied](const std::string& text) {
    std::istringstream words(text);
    std::string knob;
    std::getline(words, knob, '=');
    std::vector<std::string>& values = varied[knob];
    for (std::string value; std::getline(words, value, ',');) values.push_back(value);
  };
  command.each("--vary", vary, "Search only the knobs so named, over these values and the default")
      ->type_name("KNOB[=VALUE,...]");
  command->add_option("--search", options.search, "The strategy (default guided)")
      ->check(CLI::IsMember({"guided", "random", "exhaustive"}));
  command.seed(options.seed, "Seeds the order of the search");
}

void add_results(CLI::App& app, Options& options) {
  Command command = Command(app, options, "results", "List, compare, merge and export trials").stored();
  command.count("--study", options.study, "Only this study");
  command.count("--top", options.top, "Only the fastest trials of each study (default 5 as text, else all)");
  command.list("--compare", options.compared, "Show how two trials differ");
  command
      .each(
          "--merge", [&options](const std::string& path) { options.merged.push_back(path); },
          "Add another database's trials")
      ->type_name("FILE");
  const auto file_or_output = [&](const char* flag, std::string& path, const char* description) {
    command
        ->add_option_function<std::string>(
            flag, [&path](const std::string& text) { path = text.empty() ? "-" : text; }, description)
        ->expected(0, 1)
        ->group(kOutputs)
        ->type_name("[FILE]");
  };
  file_or_output("--csv", options.csv, "Write a row per trial");
  file_or_output("--t4", options.t4, "Write one study in Kernel Tuner's T4 format");
  command.output("--html", options.html, "Write a report with convergence and timeline plots");
  command.output("--trace", options.output, "Write the trace of one study's winner");
}

void add_check(CLI::App& app, Options& options) {
  Command command =
      Command(app, options, "check", "Rerun the stored winners, and fail if one is wrong or slower").stored();
  command->add_option("WORKLOAD", options.workload, "Check only this model, wherever it lay when it was tuned");
  command->add_option("--target", options.target,
                      "Check predicted winners against the simulator, in place of measured ones");
  command.executed();
  command.number("--tolerance", options.tolerance_percent, 0, 1e3, "Percent slower that still passes (default 3)");
  command.output("--junit", options.junit, "Write JUnit XML");
  command.output("--markdown", options.markdown, "Write a summary");
}

void add_export(CLI::App& app, Options& options) {
  Command command = Command(app, options, "export", "Write kernels as a folder that builds without Megaloom")
                        .workload()
                        .shapes()
                        .measured()
                        .tuned();
  command->get_option("--batch")->description(
      "The most sequences of a step (default 1), or tokens of a program's (default all that it allows)");
  command->get_option("--device")->description("Check the kernels on the GPU, or fail");
  command->add_option("-o,--output", options.output, "The folder to write")->required();
  command->get_option("--db")->excludes("--batch", "--context", "--routing");
  command.count("--chunk", options.chunk, "Token budget of a step; 1 for no prefill kernel (default 512)",
                kMaxStepTokens);
  command->add_option("--prefix", options.prefix, "The prefix of every C name (default: from the workload's name)");
  command->add_flag("--force", options.force, "Replace a bundle, or write beside other files");
}

/// No command can skip this, and a flag that it adds is taken for an input unless it says otherwise.
void check_files(const CLI::App& command, Options& options) {
  options.read = {"/dev/stdin"};
  for (const CLI::Option* flag : command.get_options()) {
    std::ranges::copy(flag->results(),
                      std::back_inserter(flag->get_group() == kOutputs ? options.written : options.read));
  }
  if (command.get_name() == "results") std::erase(options.written, "-");
  check_outputs(options.written, options.read);
}

}  // namespace

std::function<void()> parse_arguments(int count, const char* const* arguments) {
  Options options;
  CLI::App app("Megaloom compiles a language model or a tensor program into one persistent GPU kernel, and tunes it.",
               "megaloom");
  app.set_version_flag("--version", version());
  app.require_subcommand(0, 1);
  Command(app, options, "doctor", "Check the GPU, the driver and the toolkit");
  Command(app, options, "inspect", "Show a model's shapes, memory use, memory floor and knobs")
      .workload()
      .shapes()
      .prompt();
  Command compiling =
      Command(app, options, "compile", "Write a plan, its CUDA source and its cubin").workload().shapes().prompt();
  compiling->add_option("-o,--output", options.output, "The folder to write")->required()->check(is_named);
  compiling->add_flag("--dump-ir", options.dump_ir, "Also write the IR after every compiler pass");
  Command writing = Command(app, options, "graph", "Write a built-in model as a graph file, to edit").model();
  writing.output("-o,--output", options.output, "The file to write")->required()->check(is_named);
  for (const char* flag : {"--quantize", "--kv-cache"}) writing->get_option(flag)->group("");  // only to be refused
  add_run(app, options);
  Command timing = Command(app, options, "bench", "Time a step, and compare it with the memory floor and the baselines")
                       .workload()
                       .shapes()
                       .prompt()
                       .measured()
                       .serving()
                       .tuned();
  auto* requests =
      timing->add_option("--requests", options.requests, "Serve the requests of this trace, in JSON Lines or CSV")
          ->excludes("--target", "--context", "--prompt", "--routing");
  for (const char* flag : {"--chunk", "--kv-tokens"}) timing->get_option(flag)->needs(requests);
  add_profile(app, options);
  add_tune(app, options);
  add_results(app, options);
  add_check(app, options);
  add_export(app, options);
  Command(app, options, "calibrate", "Measure this GPU for the cost model")
      .output("-o,--output", options.output, "Also write the result, for --target");
  Command(app, options, "gui", "Open the desktop workbench").pass_on();
  Command working(app, options, "worker", "Internal: what tune and check start");
  working->group("")->add_option("--orders", options.orders);
  working.duration("--timeout", options.timeout_seconds, "");

  try {
    app.parse(count, arguments);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return [] {};
  } catch (const CLI::ExtrasError&) {
    throw InputError("this command does not take: {}; see --help", join(app.remaining(true), " "));
  } catch (const CLI::ParseError& error) {
    throw InputError("{}; see --help", error.what());
  }
  if (app.get_subcommands().empty())
    throw InputError(
        "name a command: doctor, inspect, compile, graph, run, bench, profile, tune, results, check, calibrate, "
        "export or gui");
  using enum KernelUse;
  const std::map<std::string, std::pair<void (*)(const Options&), KernelUse>> commands = {
      {"doctor", {doctor, kNone}},         {"inspect", {inspect, kPlans}},
      {"compile", {compile, kPlans}},      {"run", {run, kRuns}},
      {"bench", {bench, kTimes}},          {"profile", {profile, kTraces}},
      {"tune", {tune, kTraces}},           {"results", {results, kNone}},
      {"check", {check, kNone}},           {"calibrate", {calibrate, kNone}},
      {"export", {export_bundle, kTimes}}, {"gui", {gui, kNone}},
      {"graph", {graph, kNone}},           {"worker", {worker, kNone}}};
  const auto [command, use] = commands.at(app.get_subcommands().front()->get_name());
  check_files(*app.get_subcommands().front(), options);
  complete_pins(options, use);
  return [options, command] { command(options); };
}

}  // namespace megaloom::cli
