#include <ranges>

#include "core/support/error.h"
#include "core/support/text.h"
#include "workloads/graph_file/limits.h"
#include "workloads/graph_file/operations.h"
#include "workloads/graph_file/ports.h"

namespace megaloom::graph_file {
namespace {

template <class Mapped>
std::vector<std::string> names_in(const std::map<std::string, Mapped>& map) {
  const auto keys = std::views::keys(map);
  return {keys.begin(), keys.end()};
}

class NodeReader {
 public:
  NodeReader(const JsonField& root, const Locate& locate)
      : root_(root), locate_(locate), builder_(token_axes_of(root), root[kVersionKey].integer(1, kVersion) > 1) {}

  Graph read() && {
    const std::vector<JsonField> inputs = list_of(root_["inputs"]);
    for (const JsonField& input : inputs) add_input(input);
    for (const JsonField& weight : list_of(root_["weights"])) {
      allow_only(weight, {"name", "shape", "type"});
      define(weight, builder_.weight(name_of(weight["name"]), shape_of(weight["shape"], {}),
                                     is_wide(weight) ? DType::kF32 : DType::kBf16));
    }
    for (const JsonField& table : list_of(root_["frequencies"])) add_frequencies(table);
    for (const JsonField& node : in_order(list_of(root_["nodes"]))) at(node, [&] { add_node(node); });
    const std::vector<JsonField> outputs = list_of(root_["outputs"]);
    if (outputs.empty() == builder_.rows().graph().outputs.empty())  // a sample has made its own
      root_["outputs"].refuse(outputs.empty() ? "must list at least one" : "must be left out of a graph with a sample");
    for (const JsonField& output : outputs) at(output, [&] { add_output(output); });
    Graph graph = std::move(builder_).finish();
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      if (const JsonField limit = inputs[index]["limit"]) graph.inputs[index].limit = limit.integer(1, kIntegerLimit);
      if (type_of(inputs[index]) == "bool") graph.inputs[index].limit = std::min<int64_t>(graph.inputs[index].limit, 2);
    }
    for (std::vector<Port>* ports : {&graph.inputs, &graph.outputs}) {
      for (Port& port : *ports) {
        if (axes_.contains(port.name) && axes_.at(port.name) != graph.axes_of(port)) port.axes = axes_.at(port.name);
      }
    }
    return graph;
  }

 private:
  /// Adds the place to the errors that lack one.
  static void at(const JsonField& item, const std::function<void()>& work) {
    try {
      work();
    } catch (const Error& error) {
      const bool has_place = std::string_view(error.what()).starts_with(item.file() + ": " + item.name());
      if (has_place || error.failure() != Failure::kInput) throw;
      item.refuse(fmt::format("({}): {}", name_of(item["name"]), error.what()));
    }
  }

  void define(const JsonField& item, Value value) {
    value.name = name_of(item["name"]);
    if (!values_.emplace(value.name, value).second)
      item["name"].refuse(fmt::format("is '{}', which is taken", value.name));
  }

  const Value& find(const JsonField& field, Value::Kind kind = Value::Kind::kNumbers) const {
    const Value& value =
        values_.at(one_of(field, values_.contains(field.text()) ? std::vector{field.text()} : names_in(values_)));
    constexpr std::array kKinds = {"numbers", "an int32 input", "the result of a route", "a list of \"frequencies\"",
                                   "sampled tokens"};
    if (value.kind == kind || (value.kind == Value::Kind::kIndices && kind == Value::Kind::kNumbers)) return value;
    field.refuse(fmt::format("must be {}, and '{}' is {}", kKinds.at(static_cast<std::size_t>(kind)), value.name,
                             kKinds.at(static_cast<std::size_t>(value.kind))));
  }

  static std::string type_of(const JsonField& input) {
    return input["type"] ? one_of(input["type"], {"bfloat16", "float32", "int32", "bool"}) : "bfloat16";
  }

  Shape port_shape(const JsonField& port) {
    const bool is_free = static_cast<bool>(root_["token_axes"]);
    const auto [own, axes] = port_shape_of(port["shape"], builder_.token_axes(), is_free);
    if (is_free) axes_[name_of(port["name"])] = axes;
    return own;
  }

  void add_input(const JsonField& input) {
    allow_only(input, {"name", "shape", "type", "limit"});
    const std::string word = type_of(input);
    const DType type = word == "bfloat16" ? DType::kBf16 : (word == "float32" ? DType::kF32 : DType::kI32);
    if (type == DType::kI32 && input["limit"])
      input["limit"].refuse("must be left out of an int32 input, whose tables limit it");
    const Shape shape = port_shape(input);
    define(input, {.view = builder_.rows().input(name_of(input["name"]), shape, type),
                   .shape = shape,
                   .kind = type == DType::kI32 && shape.empty() ? Value::Kind::kIndices : Value::Kind::kNumbers});
  }

  void add_frequencies(const JsonField& table) {
    allow_only(table, {"name", "values"});
    std::vector<float> values;
    for (const JsonField& value : list_of(table["values"])) values.push_back(static_cast<float>(value.number()));
    if (values.empty() || std::ssize(values) > Attention::kWideHeadDim / 2)
      table["values"].refuse("must list 1 to 256 numbers");
    define(table,
           {.view = builder_.rows().constant(name_of(table["name"]), values), .kind = Value::Kind::kFrequencies});
  }

  /// The file's order, except that a node waits for its inputs.
  static std::vector<JsonField> in_order(const std::vector<JsonField>& nodes) {
    enum class State : std::uint8_t { kNew, kOpen, kDone };
    std::vector<std::string> keys = keys_of({});
    for (const auto& [op, operation] : operations())
      keys.insert(keys.end(), operation.attributes.begin(), operation.attributes.end());
    std::map<std::string, std::size_t> index_of;
    for (std::size_t index = 0; index < nodes.size(); ++index) {
      allow_only(nodes[index], keys);
      index_of.emplace(name_of(nodes[index]["name"]), index);
    }
    std::vector<State> states(nodes.size());
    std::vector<JsonField> ordered;
    for (std::size_t first = 0; first < nodes.size(); ++first) {
      for (std::vector<std::size_t> path = {first}; !path.empty() && states[first] != State::kDone;) {
        states[path.back()] = State::kOpen;
        const std::vector<JsonField> inputs = list_of(nodes[path.back()]["inputs"]);
        const auto pending = std::ranges::find_if(inputs, [&](const JsonField& input) {
          return index_of.contains(input.text()) && states[index_of.at(input.text())] != State::kDone;
        });
        if (pending == inputs.end()) {
          states[path.back()] = State::kDone;
          ordered.push_back(nodes[path.back()]);
          path.pop_back();
          continue;
        }
        path.push_back(index_of.at(pending->text()));
        if (states[path.back()] != State::kOpen) continue;
        path.erase(path.begin(), std::ranges::find(path, path.back()));
        pending->refuse("closes a cycle: " +
                        join(path, " needs ", [&](std::size_t one) { return nodes[one]["name"].text(); }));
      }
    }
    return ordered;
  }

  static std::vector<std::string> keys_of(std::vector<std::string> attributes) {
    attributes.insert(attributes.begin(), {"name", "op", "inputs"});
    return attributes;
  }

  void add_node(const JsonField& node) {
    const std::string op = one_of(node["op"], names_in(operations()));
    const auto& [least, most, attributes, lower, kinds] = operations().at(op);
    allow_only(node, keys_of(attributes));
    const std::vector<JsonField> names = list_of(node["inputs"]);
    if (names.size() < least || names.size() > most) {
      node["inputs"].refuse(fmt::format("must list {} for {}, not {}",
                                        least == most ? std::to_string(least) : fmt::format("{} to {}", least, most),
                                        op, names.size()));
    }
    std::vector<Value> inputs;
    std::string signature = op;
    for (const JsonField& name : names) {
      inputs.push_back(find(name, kinds.contains(inputs.size()) ? kinds.at(inputs.size()) : Value::Kind::kNumbers));
      signature += ";" + join(inputs.back().shape, ",");
    }
    builder_.begin_node(name_of(node["name"]), signature);
    const Value result = lower({builder_, node, inputs, locate_});
    define(node, is_wide(node) ? builder_.widened(result) : result);
  }

  void add_output(const JsonField& output) {
    allow_only(output, {"name", "from", "type", "shape"});
    const std::string name = name_of(output["name"]);
    const Value& value = find(output[output["from"] ? "from" : "name"]);
    if (!value.per_token) throw InputError("{} depends on no input", value.name);
    const bool is_float = is_wide(output);
    const Shape shape = output["shape"] ? port_shape(output) : value.shape;
    if (size_of(shape) != value.size() ||
        (axes_.contains(name) && std::ranges::count(axes_.at(name), Port::kKeyAxis) > 0))
      output["shape"].refuse(
          fmt::format("must hold the values of {}, with no token axis twice", builder_.describe(value)));
    const Graph& graph = builder_.rows().graph();
    const auto is_same_port = [&](const Tensor& tensor) {
      return tensor.name == name && (tensor.kind == TensorKind::kInput || tensor.kind == TensorKind::kOutput);
    };
    if (std::ranges::any_of(graph.tensors, is_same_port))
      throw InputError("an input or an output has this name; take another, with \"from\"");
    builder_.begin_node(name, "output");
    // Fusion takes a copy back into its source, if nothing else reads that.
    const bool is_ready = !is_float && value.view && graph[value.view].kind == TensorKind::kActivation &&
                          graph[value.view].type == DType::kBf16 && value.is_contiguous() &&
                          value.size() == graph[value.view].width();
    builder_.rows().output(is_ready ? value.view : builder_.apply({}, {value}, "_out").view, name,
                           is_float ? DType::kF32 : DType::kBf16, shape);
  }

  const JsonField& root_;
  const Locate& locate_;
  ShapedBuilder builder_;
  std::map<std::string, Value> values_;
  std::map<std::string, std::vector<int>> axes_;  ///< of the ports, in a file with "token_axes"
};

}  // namespace

Graph build_graph(const JsonField& root, const Locate& locate) { return NodeReader(root, locate).read(); }

}  // namespace megaloom::graph_file
