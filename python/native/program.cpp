// What megaloom/torch/native.py calls: a graph file's kernels, on the caller's memory and stream.

#include <nlohmann/json.hpp>

#include "cli/selection.h"
#include "kept_handlers.h"
#include "runtime/c/handles.h"
#include "validate/first_use.h"
#include "validate/session.h"

using namespace megaloom;

struct OpenProgram {
  struct Bucket {
    Bucket(runtime::Device& device, Kernel built, const runtime::Weights& weights, const runtime::Bindings& rows)
        : kernel(std::move(built)),
          module(device.load(kernel.image)),
          launcher(device, *module, kernel.manifest, weights, no_cache, rows) {}

    Kernel kernel;
    std::unique_ptr<runtime::Module> module;
    runtime::CacheView no_cache;
    runtime::Launcher launcher;
    runtime::Team team{{&launcher}};
  };

  explicit OpenProgram(const nlohmann::json& settings)
      : options{.workload = settings.at("file"), .pinned = settings.at("knobs"), .device = settings.at("device")},
        workload(cli::select_workload(options)) {
    require(!options.pinned.contains("devices"), "the backend runs on one GPU, so it takes no knob 'devices'");
    if (options.device == "emulator") {
      runner = open_runner(options.device, 0).value();  // NOLINT(bugprone-unchecked-optional-access): as it always has
    } else {
      runner = {std::make_unique<runtime::CudaDevice>(settings.at("ordinal").get<int>()), build_for_gpu};
    }
    ports = workload.graph.inputs;
    ports.insert(ports.end(), workload.graph.outputs.begin(), workload.graph.outputs.end());
  }

  void borrow(megaloom_stream stream) const {
    if (auto* gpu = dynamic_cast<runtime::CudaDevice*>(runner.device.get())) gpu->borrow_stream(stream);
  }

  /// Buckets share their weights wherever they pack them alike.
  const Bucket& add_bucket(int tokens, void* const* rows) {
    runtime::Device& device = *runner.device;
    const Plan plan = cli::select_program_plan(options, workload, device, Target::on(device.chip(), tokens));
    check_first_use(device, runner.build, workload, {plan});
    Kernel kernel = runner.build(plan);
    const std::string layout = kernel.manifest.weight_layout;
    if (!weights.contains(layout)) {
      auto packed = std::make_unique<runtime::Weights>(device, kernel.manifest);
      packed->load(*device.load(kernel.image), kernel.manifest, provider_of(*workload.weights));
      weights[layout] = std::move(packed);
    }
    runtime::Bindings bound;
    for (const Port& port : ports) bound[port.name] = runtime::address_of(*rows++);
    const Bucket& bucket = buckets.emplace_back(device, std::move(kernel), *weights.at(layout), bound);
    device.synchronize();
    return bucket;
  }

  cli::Options options;
  Workload workload;
  std::vector<Port> ports;
  Runner runner;
  std::map<std::string, std::unique_ptr<runtime::Weights>> weights;
  std::deque<Bucket> buckets;
};

extern "C" {
#pragma GCC visibility push(default)

/// Writes the values from one row to the next, for each input and then each output.
megaloom_status engine_open_program(const char* settings, OpenProgram** opened, int32_t* strides,
                                    megaloom_error* error) {
  return runtime::guarded(error, [&] {
    *opened = new OpenProgram(nlohmann::json::parse(settings));
    for (const Port& port : (*opened)->ports)
      *strides++ = static_cast<int32_t>((*opened)->workload.graph[port.view].row_bytes() / size_of(port.type));
  });
}

megaloom_status engine_close_program(OpenProgram* own, megaloom_error* error) {
  return runtime::guarded(error, [&] { delete own; });
}

megaloom_status engine_add_bucket(OpenProgram* own, int32_t tokens, const char* database, void* const* rows,
                                  megaloom_stream stream, int32_t* bucket, int32_t* stages, megaloom_error* error) {
  return runtime::guarded(error, [&] {
    const python::KeptHandlers handlers;
    own->borrow(stream);
    own->options.winners = database;
    *bucket = static_cast<int32_t>(own->buckets.size());
    *stages = static_cast<int32_t>(own->add_bucket(tokens, rows).kernel.manifest.operators.size());
  });
}

megaloom_status engine_run_bucket(OpenProgram* own, int32_t bucket, int32_t tokens, int32_t sequence_tokens,
                                  megaloom_stream stream, megaloom_error* error) {
  return runtime::guarded(error, [&] {
    own->borrow(stream);
    own->buckets.at(bucket).team.enqueue_directly(tokens, sequence_tokens);
  });
}

megaloom_status engine_check_bucket(OpenProgram* own, int32_t bucket, megaloom_stream stream, megaloom_error* error) {
  return runtime::guarded(error, [&] {
    own->borrow(stream);
    own->buckets.at(bucket).team.finish();
  });
}

#pragma GCC visibility pop
}
