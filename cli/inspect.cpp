#include <fmt/core.h>

#include "cli/report.h"
#include "cli/selection.h"
#include "core/compile.h"
#include "core/ir/print.h"
#include "core/precision_text.h"
#include "core/support/log.h"
#include "core/support/text.h"
#include "profiler/simulator/calibration.h"

namespace megaloom::cli {
namespace {

/// The bytes of the matrices in each format, on one rank.
std::map<std::string, int64_t> bytes_by_format(const Graph& graph) {
  std::map<std::string, int64_t> bytes;
  const std::vector<bool> used = graph.used_tensors();
  for (std::size_t id = 0; id < used.size(); ++id) {
    if (used[id] && graph.tensors[id].is_matrix())
      bytes[type_name(graph.tensors[id])] += graph.tensors[id].packed_bytes();
  }
  return bytes;
}

Json describe(const Workload& workload, const Plan& plan, const Calibration& card) {
  const ModelConfig& config = workload.config;
  Json knobs = Json::array();
  for (const auto& [name, value, fallback, choices, meaning] : plan.knobs) {
    knobs.push_back(
        {{"name", name}, {"value", value}, {"default", fallback}, {"choices", choices}, {"meaning", meaning}});
  }
  const auto ports = [&](const std::vector<Port>& all) {
    Json shapes = Json::object();
    for (const Port& port : all) shapes[port.name] = port.shape;
    return shapes;
  };
  return {{"workload", workload.name},
          {"inputs", ports(workload.graph.inputs)},
          {"outputs", ports(workload.graph.outputs)},
          {"architecture", config.architecture},
          {"weights", workload.has_random_weights ? "random" : "checkpoint"},
          {"parameters", workload.graph.parameters()},
          {"weight_bytes", plan.memory.weight_bytes},
          {"weight_formats", bytes_by_format(plan.graph)},
          {"kv_cache", workload.precision.kv_cache},
          {"layers", config.layers()},
          {"hidden_size", config.hidden},
          {"intermediate_size", config.intermediate},
          {"experts", config.mixture.experts},
          {"experts_per_token", config.mixture.top_k},
          {"expert_size", config.mixture.width},
          {"heads", config.heads},
          {"kv_heads", config.kv_heads},
          {"head_dim", config.head_dim},
          {"vocab_size", config.vocabulary},
          {"tied", config.tied},
          {"rope_type", config.rope.type},
          {"rope_theta", config.rope.theta},
          {"max_context", config.rope.context},
          {"sliding_window", config.window()},
          {"eos_token_ids", config.stop_tokens},
          {"assumed", config.assumed},
          {"batch", plan.target.batch},
          {"context", plan.target.context},
          {"memory_bytes", plan.device_bytes()},
          {"floor_bytes", plan.floor_bytes()},
          {"source", "predicted"},
          {"device", card.name},
          {"floor_us", static_cast<double>(plan.floor_bytes()) / card.bytes_per_ns / 1e3},
          {"knobs", knobs}};
}

void print_decoder(const ModelConfig& config) {
  fmt::print("  {} layers, hidden {}, intermediate {}, vocabulary {}{}\n", config.layers(), config.hidden,
             config.intermediate, config.vocabulary, config.tied ? " (tied)" : "");
  if (const RecurrentConfig& own = config.recurrent; own.heads > 0) {
    fmt::print("  {} layers of Gated DeltaNet, with {} heads of {} x {}\n",
               std::ranges::count_if(config.layer_specs, &LayerSpec::is_recurrent), own.heads, own.value_dim,
               own.key_dim);
  }
  if (config.latent.rank > 0) {
    fmt::print("  {} heads over a latent of {} + {}", config.heads, config.latent.rank, config.head_dim);
  } else {
    fmt::print("  {} heads over {} KV heads of size {}", config.heads, config.kv_heads, config.head_dim);
  }
  if (const int64_t window = config.window(); window != 0) {
    fmt::print(", a window of {} in {} layers", window,
               std::ranges::count(config.layer_specs, window, &LayerSpec::window));
  }
  fmt::print("\n  rope {} with theta {}, context up to {}\n", config.rope.type, config.rope.theta, config.rope.context);
  if (!config.assumed.empty()) fmt::print("  assumed: {}\n", join(config.assumed, ", "));
}

void print_ports(const Graph& graph) {
  const auto text = [&](const Port& port) { return fmt::format("{} [{}]", port.name, shape_text(graph, port)); };
  fmt::print("  {} operators, from {} to {}\n", graph.nodes.size(), join(graph.inputs, ", ", text),
             join(graph.outputs, ", ", text));
}

void print_text(const Workload& workload, const Plan& plan, const Calibration& card) {
  const ModelConfig& config = workload.config;
  fmt::print("{}: {}, {} parameters, {} weights\n", one_line(label_of(workload.name, workload.precision)),
             config.architecture, workload.graph.parameters(), workload.has_random_weights ? "random" : "checkpoint");
  if (workload.is_graph_file) {
    print_ports(workload.graph);
  } else if (workload.graph.is_decoder()) {
    print_decoder(config);
  }
  if (const MixtureConfig& mixture = config.mixture; mixture.experts > 0 && !workload.graph.routers.empty()) {
    fmt::print("  {} of {} experts of size {} x {}, in {} layers\n", mixture.top_k, mixture.experts, config.hidden,
               mixture.width, workload.graph.routers.size());
  }
  if (const auto formats = bytes_by_format(plan.graph); !formats.empty()) {
    fmt::print("  matrices: {}\n",
               join(formats, ", ", [](const auto& one) { return human_bytes(one.second) + " in " + one.first; }));
  }
  fmt::print("\nAt batch {}{}, on an {}:\n", plan.target.batch,
             workload.graph.has_cache() ? fmt::format(" and context {}", plan.target.context) : "", card.name);
  fmt::print("  memory {}{}\n", human_bytes(plan.device_bytes()),
             plan.device_bytes() > card.memory_bytes ? ", which does not fit" : "");
  fmt::print("  floor  {:.1f} us predicted, to read {}\n\nKnobs:\n",
             static_cast<double>(plan.floor_bytes()) / card.bytes_per_ns / 1e3, human_bytes(plan.floor_bytes()));
  for (const auto& [name, value, fallback, choices, meaning] : plan.knobs) {
    fmt::print("  {:34} {:26} {}\n", fmt::format("{}={}", name, value), join(choices, "|"), meaning);
  }
}

}  // namespace

void inspect(const Options& options) {
  const Workload workload = select_workload(options);
  const Calibration card = open_calibration(options.target);
  const Plan plan =
      megaloom::compile(workload.graph, options.pinned, options.shapes().only_target(workload, card.chip()));
  announce_weights(workload);
  if (options.json) return print_json(describe(workload, plan, card));
  print_text(workload, plan, card);
}

}  // namespace megaloom::cli
