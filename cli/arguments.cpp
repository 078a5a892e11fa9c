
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

using Seconds = std::chrono::duration<double>;

Seconds parse_seconds(const char* flag, const std::string& text) {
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
  return Seconds(seconds);
}

class Command {
 public:
  Command(CLI::App& app, Options& options) : app_(app), options_(options) {
    app_.add_flag("--json", options.json, "Print one JSON object");
  }

  CLI::App* operator->() { return &app_; }

  /// A flag that may be given many times, with one value each.
  void each(const char* flag, const char* type, const std::function<void(const std::string&)>& take,
            const char* description) {
    app_.add_option(flag)
        ->description(description)
        ->type_name(type)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
        ->each(take);
  }

  void texts(const char* flag, const char* type, std::vector<std::string>& all, const char* description) {
    each(flag, type, [&all](const std::string& text) { all.push_back(text); }, description);
  }

  template <class Integer>
  void count(const char* flag, Integer& value, const char* description, int most = kLargest) {
    const auto take = [flag, &value, most](const std::string& text) {
      const std::vector<int> values = parse_list(flag, text, 1);
      if (values.size() > 1) throw InputError("{} takes one number, not '{}'", flag, text);
      if (values.front() > most) throw InputError("{} is at most {}, not {}", flag, most, values.front());
      value = values.front();
    };
    each(flag, "N", take, description);
  }

  void list(const char* flag, std::vector<int>& values, const char* description) {
    const auto take = [flag, &values](const std::string& text) {
      for (const int value : parse_list(flag, text, 1)) values.push_back(value);
    };
    each(flag, "N,...", take, description);
  }

  template <class Number>
  void number(const char* flag, Number& value, std::type_identity_t<Number> least, std::type_identity_t<Number> most,
              const char* description) {
    const auto take = [=, &value](const std::string& text) { value = parse_number(flag, text, least, most); };
    each(flag, "N", take, description);
  }

  /// A negative seed wraps around.
  template <class Seed>
  void seed(Seed& value, const char* description) {
    const auto take = [&value](const std::string& text) {
      value = text.starts_with('-') ? static_cast<Seed>(parse_number<int64_t>("--seed", text, INT64_MIN, 0))
                                    : parse_number<Seed>("--seed", text, 0, std::numeric_limits<Seed>::max());
    };
    each("--seed", "N", take, description);
  }

  /// Before the command runs, what such a flag names is checked against everything that the command reads.
  template <class Paths>
  CLI::Option* output(const char* flag, Paths& paths, const char* description) {
    return app_.add_option(flag, paths, description)->group(kOutputs)->type_name("FILE")->allow_extra_args(false);
  }

  template <class Time>
  void duration(const char* flag, Time& time, const char* description) {
    each(flag, "TIME", [flag, &time](const std::string& text) { time = parse_seconds(flag, text); }, description);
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
    count("--jobs", options_.processes.jobs,
          "Trial processes: GPUs here (default all), or tasks of a Slurm array (default 4)");
    duration("--timeout", options_.processes.timeout, "After which a trial process is killed (default 5m)");
    texts("--sbatch", "ARGUMENT", options_.sbatch_arguments, "An argument for sbatch, as in --sbatch=--partition=gpu");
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
    each("--set", "KNOB=VALUE", pin, "Fix a knob (a compiler setting) at a value; inspect lists them");
    (*this)->add_flag("--stored", options_.pins_are_stored)->group("");  // internal, for the workbench
    count("--tp", options_.ranks, "Tensor parallelism: shard the model over this many ranks");
    const auto place = [&all = options_.devices](const std::string& text) { all = parse_list("--devices", text, 0); };
    each("--devices", "N,...", place, "The GPU of each rank: 0,1 or, to share one, 0,0");
    return *this;
  }

  Command& shapes() {
    list("--batch", options_.batches, "Sequences per step, or a program's tokens (default 1)");
    list("--context", options_.contexts, "Context length of each sequence (default 128)");
    app_.add_option("--routing", options_.routing,
                    "Where tokens go among experts: uniform (default), skewed, or a file");
    app_.add_option("--target", options_.target,
                    "The GPU to plan and predict for: " + card_flags() + ", or a file from calibrate");
    const auto take = [&link = options_.link](const std::string& text) {
      const std::vector<double> given = parse_numbers("--link", text, 1e-3, 1e6);
      if (given.size() != 2) throw InputError("--link takes a rate and a latency, as in 450,2");
      link = {given[0], 1e3 * given[1]};
    };
    each("--link", "RATE,LATENCY", take,
         "The interconnect that predictions assume: GB/s out of each GPU, and microseconds (default 450,2)");
    return *this;
  }

  Command& drafted() {
    app_.add_option("--draft", options_.draft.name,
                    "Speculative decoding with ngram, a smaller model, or an EAGLE-3 head")
        ->check(is_named);
    count("--draft-tokens", options_.draft.tokens,
          "Drafts of a sequence in one round, at most (default: as tuned, or 4, or 3 with a head)");
    app_.add_option("--draft-quantize", options_.draft.quantize, "As --quantize, for the drafter")
        ->check(CLI::IsMember(quantize_choices()));
    for (const char* flag : {"--prompt", "--costs"}) {
      if (CLI::Option* other = app_.get_option_no_throw(flag)) other->excludes("--draft");
    }
    return *this;
  }

  /// It follows the flags that it excludes.
  Command& alike() {
    CLI::Option* like = app_.add_option("--like", options_.like, "Run the code meant for this card: " + card_flags())
                            ->type_name("CARD")
                            ->each([](const std::string& card) { arch_like(card); });
    for (const char* flag : {"--target", "--db", "--costs"}) {
      if (CLI::Option* other = app_.get_option_no_throw(flag)) like->excludes(other);
    }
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

  Command& sampled() {
    Sampling& sampling = options_.generation.sampling;
    number("--temperature", sampling.temperature, 0, 1e3F, "Sampling temperature; 0, the default, is greedy");
    number("--top-k", sampling.top_k, 0, kLargest, "Sample from the best k tokens; 0 for all");
    number("--top-p", sampling.top_p, 0, 1, "Sample from the best tokens that hold this much probability");
    return *this;
  }

  Command& measured() {
    app_.add_option("--device", options_.device, "Measure on the GPU, or fail")
        ->check(CLI::IsMember({"cuda"}))
        ->excludes("--target");
    app_.add_option("--remote", options_.remote, "Run on another machine through this command: 'ssh HOST megaloom'")
        ->type_name("COMMAND")
        ->check([](const std::string& command) { return command.empty() ? "names no command" : ""; });
    return *this;
  }

 private:
  CLI::App& app_;
  Options& options_;
};

void add_run(Command command, Options& options) {
  command.workload().serving().tuned().alike().drafted();
  command->add_option("--device", options.device, "Where to run (default cuda)")
      ->check(CLI::IsMember({"cuda", "emulator", "reference"}));
  const auto take = [&options](const std::string& text) {
    options.generation.prompts.push_back(parse_list("--prompt-ids", text, 0));
  };
  command.each("--prompt-ids", "ID,...", take, "One sequence's token ids; repeat it for a batch");
  const auto read = [&options](const std::string& path) {
    std::ranges::move(read_prompts(path), std::back_inserter(options.generation.prompts));
  };
  command.each("--prompts", "FILE", read, "Token ids, a sequence on each line; - for standard input");
  command.count("--new-tokens", options.generation.new_tokens, "Tokens to generate for each sequence (default 16)");
  command.sampled();
  const auto penalize = [&options](const std::string& text) {
    options.repetition_penalty = parse_number("--repetition-penalty", text, 1e-3F, 1e3F);
  };
  command.each("--repetition-penalty", "N", penalize, "Above 1, repeats are less likely (default: the checkpoint's)");
  command.seed(options.generation.sampling.seed, "Seeds the first prompt's sampling; each later prompt adds one");
  command->add_flag("--ignore-eos", options.ignore_eos, "Go on past an end-of-sequence token");
  command.output("--logits", options.logits, "Write every new token's logits to a safetensors file");
  command.output("--save-routing", options.saved_routing, "Write every new token's experts to a file for --routing");
  command.texts("--inputs", "FILE", options.inputs, "A program's inputs, as safetensors; repeat it for more steps");
  command.output("--outputs", options.outputs, "Where to write the outputs of each");
  command->callback([app = command.operator->(), &options] {
    for (const char* flag :
         {"--prompt-ids", "--prompts", "--new-tokens", "--temperature", "--top-k", "--top-p", "--repetition-penalty",
          "--seed", "--ignore-eos", "--logits", "--save-routing", "--chunk", "--kv-tokens"}) {
      if (app->count(flag) > 0) options.generating_flag = flag;
    }
  });
}

void add_profile(Command command, Options& options) {
  command.workload().shapes().prompt().measured().tuned();
  command.count("--steps", options.steps, "Steps to record (default 1)");
  command.output("-o,--output", options.output, "Save the trace");
  command.output("--perfetto", options.perfetto, "Write Chrome trace JSON");
  command.output("--csv", options.csv, "Write a row per task");
  command->add_option("--diff", options.diff, "Compare with an earlier trace, by operator");
  command->add_option("--costs", options.costs, "Predict with the costs in this trace of the same workload and shape")
      ->check(is_named)
      ->excludes("--device", "--target", "--db", "--steps");
  command.alike().drafted();
  command->add_flag("--no-advice", options.skips_advice, "Do not look for changes to try, which takes a few seconds");
}

void add_tune(Command command, Options& options) {
  command.workload().shapes().measured().stored().executed().drafted();
  command->get_option("--replay")->excludes("--device", "--draft");
  command->get_option("--remote")->excludes("--executor", "--sbatch");
  command.number("--draft-acceptance", options.tuning.draft.acceptance, 0, 1,
                 "The chance that a draft is right, to choose --draft-tokens by (default 0.7)");
  command->get_option("--draft-acceptance")->needs("--draft");
  command.duration("--budget", options.tuning.budget,
                   "Time to take, over all shapes: 90s, 1m30s, 2h (default: 60s of search)");
  command.count("--trials", options.tuning.trials, "Trials over all shapes at most, stored ones included");
  const auto weigh = [&all = options.tuning.weights](const std::string& text) {
    std::ranges::copy(parse_list("--weights", text, 1e-6, 1e9), std::back_inserter(all));
  };
  command.each("--weights", "W,...", weigh, "Each shape's share of the search, batch by batch");
  command.count("--chunk", options.chunk, "With --requests, the token budget of a step (default 512)", kMaxStepTokens);
  command->get_option("--chunk")->needs(
      command->add_option("--requests", options.requests, "Tune the batches that this trace of requests uses most")
          ->check(is_named)
          ->excludes("--context", "--weights"));
  const auto vary = [&varied = options.tuning.varied](const std::string& text) {
    std::istringstream words(text);
    std::string knob;
    std::getline(words, knob, '=');
    std::vector<std::string>& values = varied[knob];
    for (std::string value; std::getline(words, value, ',');) values.push_back(value);
  };
  command.each("--vary", "KNOB[=VALUE,...]", vary, "Search only the knobs so named, over these values and the default");
  const auto choose = [&strategy = options.tuning.strategy](const std::string& name) {
    strategy = name == "guided" ? Strategy::kGuided : (name == "random" ? Strategy::kRandom : Strategy::kExhaustive);
  };
  command->add_option_function<std::string>("--search", choose, "The strategy (default guided)")
      ->check(CLI::IsMember({"guided", "random", "exhaustive"}));
  command.seed(options.tuning.seed, "Seeds the order of the search");
}

void add_results(Command command, Options& options) {
  command.stored();
  command.count("--study", options.study, "Only this study");
  command.count("--top", options.top, "Only the fastest trials of each study (default 5 as text, else all)");
  command.list("--compare", options.compared, "Show how two trials differ");
  command.texts("--merge", "FILE", options.merged, "Add another database's trials");
  command.list("--delete", options.deleted, "Delete these studies and their trials, for good");
  command->get_option("--delete")->excludes("--study", "--compare", "--merge");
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

void add_check(Command command, Options& options) {
  command.stored();
  command->add_option("WORKLOAD", options.workload, "Check only this model, wherever it lay when it was tuned");
  command->add_option("--target", options.target,
                      "Check predicted winners against the simulator, in place of measured ones");
  command.executed();
  command.number("--tolerance", options.tolerance_percent, 0, 1e3, "Percent slower that still passes (default 3)");
  command.output("--junit", options.junit, "Write JUnit XML");
  command.output("--markdown", options.markdown, "Write a summary");
}

void add_export(Command command, Options& options) {
  command.workload().shapes().measured().tuned().drafted();
  command->get_option("--batch")->description(
      "The most sequences of a step (default 1), or tokens of a program's (default all that it allows)");
  command->get_option("--target")
      ->description("The GPUs to export for, as in a100,h100: " + card_flags() + ", or files from calibrate");
  command->get_option("--device")->description("Check the kernels on the GPU, or fail");
  command->add_option("-o,--output", options.output, "The folder to write")->required();
  command->get_option("--db")->excludes("--batch", "--context", "--routing");
  command.count("--chunk", options.chunk, "Token budget of a step; 1 for no prefill kernel (default 512)",
                kMaxStepTokens);
  command->add_option("--prefix", options.prefix, "The prefix of every C name (default: from the workload's name)");
  command->add_flag("--force", options.force, "Replace a bundle, or write beside other files");
}

void add_compile(Command command, Options& options) {
  command.workload().shapes().prompt();
  command->add_option("-o,--output", options.output, "The folder to write")->required()->check(is_named);
  command->add_flag("--dump-ir", options.dump_ir, "Also write the IR after every compiler pass");
}

void add_graph(Command command, Options& options) {
  command.model().output("-o,--output", options.output, "The file to write")->required()->check(is_named);
  for (const char* flag : {"--quantize", "--kv-cache"}) command->get_option(flag)->group("");  // only to be refused
}

void add_bench(Command command, Options& options) {
  command.workload().shapes().prompt().measured().serving().sampled().tuned().alike().drafted();
  auto* requests =
      command->add_option("--requests", options.requests, "Serve the requests of this trace, in JSON Lines or CSV")
          ->excludes("--target", "--context", "--prompt", "--routing");
  for (const char* flag : {"--chunk", "--kv-tokens", "--temperature", "--top-k", "--top-p"})
    command->get_option(flag)->needs(requests);
}

void add_worker(Command command, Options& options) {
  command->group("")->add_option("--orders", options.orders);
  command.duration("--timeout", options.processes.timeout, "");
}

/// No command can skip this, and a flag that it adds is taken for an input unless it says otherwise.
void check_files(const CLI::App& command, Options& options) {
  options.read = {"/dev/stdin"};
  for (const CLI::Option* flag : command.get_options()) {
    std::ranges::copy(flag->results(),
                      std::back_inserter(flag->get_group() == kOutputs ? options.written : options.read));
    for (const std::string& value : flag->results()) options.given.emplace_back(flag->get_name(), value);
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
  std::map<const CLI::App*, std::pair<void (*)(const Options&), KernelUse>> commands;
  const auto add = [&](const char* name, void (*act)(const Options&), KernelUse use, const char* description) {
    CLI::App* own = app.add_subcommand(name, description);
    commands[own] = {act, use};
    return Command(*own, options);
  };
  using enum KernelUse;
  add("chat", chat, kNone, "Answer a question, or hold a conversation").pass_on();
  add("serve", serve, kNone, "Serve a model over the OpenAI API").pass_on();
  add("doctor", doctor, kNone, "Check the GPU, the driver and the toolkit");
  add("inspect", inspect, kPlans, "Show a model's shapes, memory use, memory floor and knobs")
      .workload()
      .shapes()
      .prompt();
  add_compile(add("compile", compile, kPlans, "Write a plan, its CUDA source and its cubin"), options);
  add_graph(add("graph", graph, kNone, "Write a built-in model as a graph file, to edit"), options);
  add_run(add("run", run, kRuns, "Generate tokens, or run a graph file"), options);
  add_bench(add("bench", bench, kTimes, "Time a step, and compare it with the memory floor and the baselines"),
            options);
  add_profile(add("profile", profile, kTraces, "Explain where a step's time goes; WORKLOAD may be a saved trace"),
              options);
  add_tune(add("tune", tune, kTraces, "Search for the fastest correct kernel"), options);
  add_results(add("results", results, kNone, "List, compare, merge and export trials"), options);
  add_check(add("check", check, kNone, "Rerun the stored winners, and fail if one is wrong or slower"), options);
  add_export(add("export", export_bundle, kTimes, "Write kernels as a folder that builds without Megaloom"), options);
  add("calibrate", calibrate, kNone, "Measure this GPU for the cost model")
      .output("-o,--output", options.output, "Also write the result, for --target");
  add("gui", gui, kNone, "Open the desktop workbench").pass_on();
  add("agent", agent, kNone, "Internal: what --remote starts")->group("");
  add_worker(add("worker", worker, kNone, "Internal: what tune and check start"), options);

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
        "name a command: chat, serve, doctor, inspect, compile, graph, run, bench, profile, tune, results, check, "
        "calibrate, export or gui");
  const auto [command, use] = commands.at(app.get_subcommands().front());
  check_files(*app.get_subcommands().front(), options);
  const Sampling& sampling = options.generation.sampling;
  if (sampling.temperature == 0 && (sampling.top_k > 1 || sampling.top_p < 1))
    throw InputError("--top-k and --top-p need a --temperature above 0");
  if (!options.remote.empty())
    return [options, name = app.get_subcommands().front()->get_name()] { run_remotely(name, options); };
  complete_pins(options, use);
  return [options, command] { command(options); };
}

}  // namespace megaloom::cli
