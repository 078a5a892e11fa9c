#include <nlohmann/json.hpp>

#include "core/support/error.h"
#include "core/support/text.h"
#include "workloads/graph_file/graph_file.h"
#include "workloads/graph_file/limits.h"

namespace megaloom {
namespace {

using OrderedJson = nlohmann::ordered_json;

/// The shortest decimal that reads back as the same float32.
double shortest(float value) { return std::stod(fmt::format("{}", value)); }

class NodeWriter {
 public:
  explicit NodeWriter(const Graph& graph) : graph_(graph) {
    for (const Tensor& tensor : graph.tensors) names_.push_back(tensor.name);
    for (const Node& node : graph.nodes) names_[node.output().tensor] = node.name();
  }

  [[nodiscard]] const std::string& name(const View& view) const { return names_[view.tensor]; }

  template <class Op>
  OrderedJson operator()(const Op& /*op*/) const {
    throw Bug("no built-in model holds a {}", Op::kName);
  }
  OrderedJson operator()(const Embedding& op) const { return node(op.output, "gather", {op.table, op.ids}); }
  OrderedJson operator()(const Linear& op) const { return node(op.output, "linear", {op.input, op.weight}); }
  OrderedJson operator()(const Sample& op) const { return node(op.output, "sample", {op.scores}); }
  OrderedJson operator()(const RmsNorm& op) const {
    OrderedJson result =
        node(op.output, "rms_norm", {op.input, op.norm.gain}, {{"epsilon", shortest(op.norm.epsilon)}});
    if (op.norm.adds_one) result["adds_one"] = true;
    return result;
  }
  OrderedJson operator()(const Elementwise& op) const {
    const std::vector<View> inputs = Node{.op = op}.inputs();
    if (op.formula.expression == Expression::call("add")) return node(op.output, "add", inputs);
    return node(op.output, "elementwise", inputs, {{"expression", op.formula.expression.text()}});
  }
  OrderedJson operator()(const Rope& op) const {
    OrderedJson result = node(op.output, "rope", {op.input, op.positions, op.rotation.frequencies},
                              {{"scale", shortest(op.rotation.scale)}});
    if (op.head_dim != 2 * op.rotation.frequencies.width) result["head_dim"] = op.head_dim;
    return result;
  }
  OrderedJson operator()(const Attention& op) const {
    OrderedJson result = node(op.output, "cached_attention", {op.query, op.key, op.value, op.positions, op.sequences},
                              {{"head_dim", op.head_dim()}, {"window", op.window}});
    const auto& [scale, growth, growth_period, value_epsilon, sinks] = op.options;
    if (scale != 0) result["scale"] = shortest(scale);
    if (growth != 0) result.update({{"growth", shortest(growth)}, {"growth_period", growth_period}});
    if (value_epsilon != 0) result["value_epsilon"] = shortest(value_epsilon);
    if (sinks) result["sinks"] = name(sinks);
    return result;
  }
  OrderedJson operator()(const DeltaNet& op) const {
    const std::string& filter = graph_[op.filter].name;
    return node(op.output, "delta_net",
                {op.query, op.key, op.value, op.gate, op.rate, op.decay, op.positions, op.sequences},
                {{"weights", filter.substr(0, filter.rfind('.'))},
                 {"key_dim", op.key_dim()},
                 {"taps", graph_[op.history].shape[2].size + 1},
                 {"epsilon", shortest(op.norm.epsilon)}});
  }
  OrderedJson operator()(const LatentAttention& op) const {
    return node(op.output, "latent_attention",
                {op.query, op.latent, op.weight, op.norm.gain, op.rotation.frequencies, op.positions, op.sequences},
                {{"plain_dim", op.plain_dim},
                 {"value_dim", op.value_dim},
                 {"scale", shortest(op.scale)},
                 {"rope_scale", shortest(op.rotation.scale)},
                 {"epsilon", shortest(op.norm.epsilon)}});
  }
  OrderedJson operator()(const Route& op) const {
    const auto& [normalizes, is_sigmoid, score_scale, weight_scale, groups, kept_groups, bias, preference, scales] =
        op.rule;
    OrderedJson result =
        node(op.output, "route", {op.input, op.weight}, {{"top_k", op.output.width}, {"normalize", normalizes}});
    if (is_sigmoid) result["sigmoid"] = true;
    if (score_scale != 1) result["score_scale"] = shortest(score_scale);
    if (weight_scale != 1) result["weight_scale"] = shortest(weight_scale);
    if (groups > 1) result.update({{"groups", groups}, {"kept_groups", kept_groups}});
    if (bias) result["bias"] = name(bias);
    if (preference) result["preference"] = name(preference);
    if (scales) result["expert_scales"] = name(scales);
    return result;
  }
  OrderedJson operator()(const Experts& op) const {
    const std::string& down = graph_[op.down].name;
    OrderedJson result = node(op.output, "experts", {op.input, op.routes},
                              {{"weights", down.substr(0, down.rfind('.'))}, {"width", op.down.width}});
    if (op.activation != Expression::gating(Expression::call("silu"))) result["activation"] = op.activation.text();
    if (op.down_bias) result["biases"] = true;
    return result;
  }

 private:
  OrderedJson node(const View& output, const char* op, const std::vector<View>& inputs,
                   const OrderedJson& attributes = OrderedJson::object()) const {
    OrderedJson result = {{"name", name(output)}, {"op", op}};
    for (const View& input : inputs) result["inputs"].push_back(name(input));
    result.update(attributes);
    return result;
  }

  const Graph& graph_;
  std::vector<std::string> names_;
};

std::string on_one_line(const OrderedJson& value) {
  if (value.is_array()) return "[" + join(value, ", ", on_one_line) + "]";
  if (!value.is_object()) return value.dump();
  return "{" +
         join(value.items(), ", ",
              [](const auto& item) { return OrderedJson(item.key()).dump() + ": " + on_one_line(item.value()); }) +
         "}";
}

void write_nodes(const Workload& workload, int most_tokens, OrderedJson& root) {
  const Graph& graph = workload.graph;
  root["extents"].push_back({{"name", kTokens}, {"max", most_tokens}});
  for (const Port& port : graph.inputs) {
    OrderedJson shape = port.shape;
    shape.insert(shape.begin(), kTokens);
    root["inputs"].push_back(
        {{"name", port.name}, {"shape", shape}, {"type", port.type == DType::kI32 ? "int32" : "bfloat16"}});
  }
  if (!workload.has_random_weights)
    root["weights_from"] = std::filesystem::absolute(workload.files.front()).parent_path().lexically_normal();
  for (const Tensor& tensor : graph.tensors) {
    // Experts name their own, and attributes name those in float32.
    if (tensor.type == DType::kBf16 && tensor.parts.size() == 1 && tensor.parts[0].name == tensor.name)
      root["weights"].push_back({{"name", tensor.name}, {"shape", tensor.parts[0].shape}});
  }
  for (const Tensor& tensor : graph.tensors) {
    std::vector<double> values(tensor.values.size());
    std::ranges::transform(tensor.values, values.begin(), shortest);
    if (!values.empty()) root["frequencies"].push_back({{"name", tensor.name}, {"values", values}});
  }
  const NodeWriter writer(graph);
  for (const Node& node : graph.nodes) root["nodes"].push_back(std::visit(writer, node.op));
}

void write_decoder(const Workload& workload, OrderedJson& root) {
  const ModelConfig& config = workload.config;
  root["decoder"] = {{"max_context", config.rope.context}, {"eos_token_ids", config.stop_tokens}};
  if (config.repetition_penalty != 1) root["decoder"]["repetition_penalty"] = shortest(config.repetition_penalty);
  write_nodes(workload, kUsualStepTokens, root);
}

void write_program(const Workload& workload, OrderedJson& root) {
  write_nodes(workload, workload.graph.most_tokens(), root);
  const NodeWriter writer(workload.graph);
  for (const Port& port : workload.graph.outputs)
    root["outputs"].push_back({{"name", port.name}, {"from", writer.name(port.view)}});
}

}  // namespace

std::string format_graph_file(const nlohmann::ordered_json& root) {
  const auto member = [](const auto& item) {
    const OrderedJson& value = item.value();
    return fmt::format("  {}: {}", OrderedJson(item.key()).dump(),
                       value.is_array() && value.size() > 1 ? "[\n    " + join(value, ",\n    ", on_one_line) + "\n  ]"
                                                            : on_one_line(value));
  };
  try {
    return "{\n" + join(root.items(), ",\n", member) + "\n}\n";
  } catch (const OrderedJson::type_error&) {
    throw InputError("a graph file can hold only names and paths that are UTF-8");
  }
}

std::string graph_file_text(const Workload& workload) {
  if (workload.is_graph_file) throw InputError("{} is a graph file already", workload.name);
  OrderedJson root = {{graph_file::kVersionKey, graph_file::kVersion}, {"description", workload.config.architecture}};
  (workload.graph.is_decoder() ? write_decoder : write_program)(workload, root);
  return format_graph_file(root);
}

}  // namespace megaloom
