#include "open.h"

#include <nlohmann/json.hpp>

#include "cli/selection.h"
#include "core/precision_text.h"
#include "core/support/error.h"
#include "runtime/c/handles.h"
#include "runtime/files/checkpoint.h"
#include "validate/served_model.h"

namespace megaloom::python {
namespace {

/// The context that default kernels are planned for, and winners chosen by. Every kernel runs any.
constexpr int kPlannedContext = 1024;
// The emulator fills all of its KV cache in host memory, and takes seconds to compile each bucket.
constexpr int kEmulatedBatch = 4;
constexpr int kEmulatedChunk = 64;
constexpr int kEmulatedContext = 4096;

struct Settings {
  std::string model;
  std::string bundle;
  bool random_weights = false;
  std::string device;
  std::string quantize;
  std::string kv_cache;
  std::string draft;
  std::string draft_quantize;
  Knobs knobs;
  std::string db;
  std::vector<int> devices;
  // These are 0 for their defaults.
  int tp = 0;
  int batch = 0;
  int context = 0;
  int chunk = 0;
  int kv_tokens = 0;
  int draft_tokens = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Settings, model, bundle, random_weights, device, quantize, kv_cache, draft,
                                   draft_quantize, knobs, db, devices, tp, batch, context, chunk, kv_tokens,
                                   draft_tokens)

cli::Options options_of(const Settings& settings) {
  return {.workload = settings.model,
          .precision = {settings.quantize, settings.kv_cache},
          .draft = {settings.draft, settings.draft_tokens, settings.draft_quantize},
          .pinned = settings.knobs,
          .contexts = {settings.context},
          .ranks = settings.tp,
          .devices = settings.devices,
          .device = settings.device,
          .winners = settings.db};
}

Workload open_language_model(const cli::Options& options) {
  Workload workload = cli::select_workload(options);
  if (!workload.graph.is_decoder()) throw InputError("{} is not a language model", workload.name);
  workload.check_generation();
  return workload;
}

Runner open_device(const std::string& device) {
  if (device == "cuda") require_driver("--device emulator runs without a GPU");
  return open_runner(device, 0).value();  // NOLINT(bugprone-unchecked-optional-access): only the reference has none
}

EngineShape shape_of(const Settings& settings, const Workload& workload) {
  const bool is_emulated = settings.device == "emulator";
  const auto given_or = [](int given, int64_t usual) { return given > 0 ? given : static_cast<int>(usual); };
  if (settings.batch > kMaxSequences || settings.chunk > kMaxStepTokens || settings.context > kMaxContext) {
    throw InputError("the batch is at most {}, the chunk {} and the context {}", kMaxSequences, kMaxStepTokens,
                     kMaxContext);
  }
  workload.check_context(settings.context);
  const int context = given_or(
      settings.context, std::min<int64_t>(workload.config.rope.context, is_emulated ? kEmulatedContext : kMaxContext));
  return {{given_or(settings.batch, is_emulated ? kEmulatedBatch : kMaxSequences), context,
           given_or(settings.kv_tokens, is_emulated ? std::max(context, kEmulatedContext) : 0)},
          std::min(given_or(settings.chunk, is_emulated ? kEmulatedChunk : kUsualStepTokens), context)};
}

std::shared_ptr<runtime::Engine> compile_model(const Settings& settings) {
  struct Compiled {
    Workload workload;
    Runner runner;
    std::optional<ServedModel> served;
  };
  cli::Options options = options_of(settings);
  const auto own = std::make_shared<Compiled>();
  const Workload& workload = own->workload = open_language_model(options);
  if (workload.has_random_weights && !settings.random_weights) {
    throw InputError(
        "{} has no weights, so its answers would be noise; give a Hugging Face model id or folder, or ask for "
        "--random-weights",
        workload.name);
  }
  if (settings.random_weights && !workload.has_random_weights)
    throw InputError("{} has weights of its own; drop --random-weights", workload.name);
  const EngineShape shape = shape_of(settings, workload);
  own->runner = open_device(settings.device);
  cli::complete_pins(options, cli::KernelUse::kRuns);
  runtime::Device& device = *own->runner.device;
  BucketShape planned = shape.buckets(device.chip());
  planned.decode.context = std::min(planned.decode.context, kPlannedContext);
  const std::vector<Plan> buckets = cli::select_buckets(options, workload, device, planned);
  cli::announce_weights(workload);
  return {own, &own->served.emplace(device, own->runner.build, workload, buckets, shape.cache).engine()};
}

template <class Call, class... Arguments>
void call_runtime(Call call, Arguments... arguments) {
  megaloom_error error;
  const megaloom_status status = call(arguments..., &error);
  if (status == MEGALOOM_OK) return;
  throw Error(status == MEGALOOM_ERROR_ARGUMENT ? Failure::kInput : Failure::kEnvironment, error.message);
}

std::shared_ptr<runtime::Engine> open_bundle(const Settings& settings) {
  megaloom_package* package = nullptr;
  call_runtime(megaloom_open_package, settings.bundle.c_str(), &package);
  const std::unique_ptr<megaloom_package> owner(package);
  const Package& contents = *package->contents;
  require(!contents.is_program(), settings.bundle, " is not a language model");
  const std::size_t ranks = contents.buckets.back().manifest.devices.size();
  require(settings.devices.empty() || settings.devices.size() == ranks, settings.bundle, " needs ", ranks, " devices");
  require(settings.batch <= contents.max_sequences, settings.bundle, " was exported for a batch of at most ",
          contents.max_sequences);
  require(settings.draft.empty() || !contents.drafter.empty(), settings.bundle,
          " was exported without a draft model; drop --draft");
  require(!settings.draft.empty() || contents.drafter.empty() || settings.random_weights, settings.bundle,
          " was exported with a draft model; give its weights with --draft");
  std::optional<runtime::Checkpoint> checkpoint;
  if (!settings.random_weights) {
    runtime::check_config(settings.model, contents.checkpoint);
    checkpoint = runtime::Checkpoint::open(settings.model, contents.checkpoint);
    checkpoint->check(contents.buckets.back().manifest.weights);
  }

  const megaloom_setup setup = {.package = package,
                                .devices = settings.devices.empty() ? nullptr : settings.devices.data(),
                                .sequences = settings.batch,
                                .context = settings.context,
                                .kv_tokens = settings.kv_tokens};
  megaloom_model* made = nullptr;
  call_runtime(megaloom_create_with, &setup, nullptr, &made);
  const std::shared_ptr<megaloom_model> own(made);
  // NOLINTBEGIN(bugprone-unchecked-optional-access): a model that was created has both
  load_weights(*own->model, checkpoint ? checkpoint->provider() : runtime::random_weights());
  if (!contents.drafter.empty()) {
    call_runtime(megaloom_load_draft, made, settings.draft.empty() ? nullptr : settings.draft.c_str(),
                 checkpoint ? settings.model.c_str() : nullptr, nullptr);
  }
  return {own, &*own->engine};
  // NOLINTEND(bugprone-unchecked-optional-access)
}

}  // namespace

void check_model(const std::string& settings) {
  const Settings given = nlohmann::json::parse(settings);
  shape_of(given, open_language_model(options_of(given)));
  open_device(given.device);
}

std::shared_ptr<runtime::Engine> open_engine(const std::string& settings) {
  const Settings given = nlohmann::json::parse(settings);
  return given.bundle.empty() ? compile_model(given) : open_bundle(given);
}

}  // namespace megaloom::python
