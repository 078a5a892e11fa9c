#include "cli/arguments.h"

#include <CLI/CLI.hpp>
#include <charconv>
#include <cstring>

#include "cli/commands.h"
#include "core/support/error.h"
#include "core/support/text.h"
#include "core/version.h"

namespace megaloom::cli {
namespace {

constexpr int kLargest = 1 << 30;

/// "1,2,3", and the same as Python prints it: "[1, 2, 3]". Always decimal.
std::vector<int> parse_integers(const std::string& flag, const std::string& text, int least) {
  constexpr const char* kSeparators = ", \t\r\n[]";
  std::vector<int> values;
  for (std::size_t at = text.find_first_not_of(kSeparators); at != std::string::npos;) {
    const std::string word = text.substr(at, text.find_first_of(kSeparators, at) - at);
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), values.emplace_back());
    if (error != std::errc() || end != word.data() + word.size() || values.back() < least || values.back() > kLargest) {
      throw InputError("{}: '{}' is not a whole number from {} to {}", flag, word, least, kLargest);
    }
    at = text.find_first_not_of(kSeparators, at + word.size());
  }
  if (values.empty()) throw InputError("{} is empty; give it numbers, as in 1,2,3", flag);
  return values;
}

double parse_seconds(const std::string& text) {
  const std::map<std::string, double> units = {{"", 1}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}};
  double seconds = 0;
  for (const char* at = text.c_str(); *at != '\0' && seconds >= 0;) {
    double count = -1;
    at = std::from_chars(at, text.c_str() + text.size(), count, std::chars_format::fixed).ptr;
    const std::string unit(at, std::strcspn(at, "0123456789"));
    seconds = count >= 0 && units.contains(unit) ? seconds + count * units.at(unit) : -1;
    at += unit.size();
  }
  if (seconds <= 0) throw InputError("--budget: '{}' is not a time such as 90s, 1m30s or 2h", text);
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

  void count(const char* flag, int& value, const char* description) {
    const auto take = [flag, &value](const std::string& text) {
      const std::vector<int> values = parse_integers(flag, text, 1);
      if (values.size() > 1) throw InputError("{} takes one number, not '{}'", flag, text);
      value = values.front();
    };
    each(flag, take, description)->type_name("N");
  }

  void list(const char* flag, std::vector<int>& values, const char* description) {
    const auto take = [flag, &values](const std::string& text) {
      for (const int value : parse_integers(flag, text, 1)) values.push_back(value);
    };
    each(flag, take, description)->type_name("N,...");
  }

  Command& workload() {
    app_.add_option("WORKLOAD", options_.workload,
                    "A preset, a Hugging Face folder or cached model id, or a config.json")
        ->required();
    count("--layers", options_.layers, "Keep only the first layers");
    const auto pin = [&pinned = options_.pinned](const std::string& text) {
      const std::size_t equals = text.find('=');
      if (equals == std::string::npos) throw InputError("--set takes KNOB=VALUE, not '{}'", text);
      pinned[text.substr(0, equals)] = text.substr(equals + 1);
    };
    each("--set", pin, "Pin a knob; inspect lists them")->type_name("KNOB=VALUE");
    return *this;
  }

  Command& shapes() {
    list("--batch", options_.batches, "Sequences per step (default 1)");
    list("--context", options_.contexts, "Positions per sequence (default 128)");
    app_.add_option("--target", options_.target, "The card to plan and predict for: h100 or h200");
    return *this;
  }

  Command& prompt() {
    count("--prompt", options_.prompt, "In place of a batch, one step that takes a prompt of this many tokens");
    app_.get_option("--prompt")->excludes("--batch");
    return *this;
  }

  Command& serving() {
    count("--chunk", options_.chunk, "Tokens of the largest step, which prompts fill (default 512)");
    count("--kv-tokens", options_.kv_tokens, "Positions in the KV cache; requests wait for room");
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
  Command command = Command(app, options, "run", "Generate tokens").workload().serving();
  command->add_option("--device", options.device, "Where to run (default cuda)")
      ->check(CLI::IsMember({"cuda", "emulator", "reference"}));
  const auto take = [&options](const std::string& text) {
    options.prompts.push_back(parse_integers("--prompt-ids", text, 0));
  };
  command.each("--prompt-ids", take, "One sequence's token ids; repeat it for a batch")
      ->type_name("ID,...")
      ->required();
  command.count("--new-tokens", options.new_tokens, "Tokens to generate for each sequence (default 16)");
  command->add_option("--temperature", options.sampling.temperature, "0, the default, takes the best token")
      ->check(CLI::Range(0.0, 1e3));
  command->add_option("--top-k", options.sampling.top_k, "Draw from the best k tokens; 0 for all")
      ->check(CLI::Range(0, kLargest));
  command->add_option("--top-p", options.sampling.top_p, "Draw from the best tokens that hold this much probability")
      ->check(CLI::Range(1e-9, 1.0));
  command->add_option("--seed", options.sampling.seed, "Of the first prompt's draws; each later prompt adds one");
  command->add_flag("--ignore-eos", options.ignore_eos, "Go on past an end-of-sequence token");
  command->add_option("--logits", options.logits, "Write every new token's logits to a safetensors file");
}

void add_profile(CLI::App& app, Options& options) {
  Command command = Command(app, options, "profile", "Explain where a step's time goes; WORKLOAD may be a saved trace")
                        .workload()
                        .shapes()
                        .prompt()
                        .measured();
  command.count("--steps", options.steps, "Steps to record (default 1)");
  command->add_option("-o,--output", options.output, "Save the trace");
  command->add_option("--perfetto", options.perfetto, "Write Chrome trace JSON");
  command->add_option("--csv", options.csv, "Write a row per task");
  command->add_option("--diff", options.diff, "Compare with an earlier trace, by operator");
}

void add_tune(CLI::App& app, Options& options) {
  Command command = Command(app, options, "tune", "Search for the fastest right kernel").workload().shapes().measured();
  command->add_option("--db", options.database, "The SQLite file of trials")->capture_default_str();
  command
      .each(
          "--budget", [&options](const std::string& text) { options.budget_seconds = parse_seconds(text); },
          "Time to search, over all shapes: 90s, 1m30s, 2h (default 60s)")
      ->type_name("TIME");
  command.count("--trials", options.trials, "Trials over all shapes, stored ones included (default 100)");
  command->add_option("--seed", options.seed, "Seeds the order of the search");
}

}  // namespace

std::function<void()> parse_arguments(int count, const char* const* arguments) {
  Options options;
  CLI::App app("Megaloom compiles a language model into one persistent GPU kernel, and tunes it.", "megaloom");
  app.set_version_flag("--version", version());
  app.require_subcommand(0, 1);
  Command(app, options, "doctor", "Check the GPU, the driver and the toolkit");
  Command(app, options, "inspect", "Show a model's shapes, memory, floor and knobs").workload().shapes();
  Command compiling =
      Command(app, options, "compile", "Write a plan, its CUDA source and its cubin").workload().shapes().prompt();
  compiling->add_option("-o,--output", options.output, "The folder to write")
      ->required()
      ->check([](const std::string& text) { return text.empty() ? "names no folder" : ""; });
  compiling->add_flag("--dump-ir", options.dump_ir, "Also write every stage of the compiler");
  add_run(app, options);
  Command timing = Command(app, options, "bench", "Time a step beside the floor and the baselines")
                       .workload()
                       .shapes()
                       .prompt()
                       .measured()
                       .serving();
  auto* requests =
      timing
          ->add_option("--requests", options.requests, "Serve the JSON Lines of prompt and output lengths in this file")
          ->excludes("--target", "--context", "--prompt");
  for (const char* flag : {"--chunk", "--kv-tokens"}) timing->get_option(flag)->needs(requests);
  add_profile(app, options);
  add_tune(app, options);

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
    throw InputError("name a command: doctor, inspect, compile, run, bench, profile or tune");
  const std::map<std::string, void (*)(const Options&)> commands = {
      {"doctor", doctor}, {"inspect", inspect}, {"compile", compile}, {"run", run},
      {"bench", bench},   {"profile", profile}, {"tune", tune}};
  return [options, command = commands.at(app.get_subcommands().front()->get_name())] { command(options); };
}

}  // namespace megaloom::cli
