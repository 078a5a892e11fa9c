#include "tests/support/graphs.h"

#include <numeric>
#include <random>
#include <set>

#include "core/compile.h"
#include "core/reference/reference.h"
#include "validate/program_checks.h"
#include "validate/served_model.h"
#include "workloads/graph_file/graph_file.h"

namespace megaloom::test {
namespace {

using nlohmann::json;

/// Keeps every value near 1, so that rounding cannot be mistaken for a fault.
class RandomGraph {
 public:
  explicit RandomGraph(unsigned seed) : random_(seed) {
    file_["inputs"].push_back(
        {{"name", "x"}, {"shape", with_tokens(values_.emplace_back(Array{"x", {size(), size()}}).shape)}});
    file_["inputs"].push_back({{"name", "ids"}, {"shape", with_tokens({})}, {"type", "int32"}});
    const int width = 8 * (1 + below(12));
    add("gather", {weight({19, width}), "ids"}, {width});
    while (file_["nodes"].size() < 20) {
      Array source = values_[std::max(below(std::ssize(values_)), below(std::ssize(values_)))];
      if (source.size() > 1500) source = add("slice", {flat(source).name}, {1001}, {{"end", 1001}});
      grow(source);
    }
    for (const Array& value : values_) {
      if (value.name == "x" || (read_.contains(value.name) && below(8) > 0)) continue;
      file_["outputs"].push_back({{"name", value.name}, {"type", below(4) == 0 ? "float32" : "bfloat16"}});
    }
    std::ranges::shuffle(file_["nodes"].get_ref<json::array_t&>(), random_);
  }

  [[nodiscard]] const json& file() const { return file_; }

 private:
  using Sizes = std::vector<int>;
  struct Array {
    std::string name;
    Sizes shape;

    [[nodiscard]] int size() const { return std::reduce(shape.begin(), shape.end(), 1, std::multiplies()); }
  };

  int below(int64_t count) { return static_cast<int>(random_() % count); }
  int size() { return std::array{1, 3, 5, 8, 13, 16, 24, 40}.at(below(8)); }
  const char* any(const std::vector<const char*>& words) { return words[below(std::ssize(words))]; }

  static json with_tokens(const Sizes& shape) {
    json all = {"batch", "length"};
    for (const int one : shape) all.push_back(one);
    return all;
  }

  std::string weight(const Sizes& shape) {
    const std::string name = "w" + std::to_string(file_["weights"].size());
    return file_["weights"].emplace_back(json{{"name", name}, {"shape", shape}})["name"];
  }

  Array add(const char* op, const std::vector<std::string>& inputs, const Sizes& shape, json node = json::object()) {
    const std::string name = "n" + std::to_string(file_["nodes"].size());
    node.update({{"name", name}, {"op", op}, {"inputs", inputs}});
    file_["nodes"].push_back(node);
    read_.insert(inputs.begin(), inputs.end());
    return values_.emplace_back(Array{name, shape});
  }

  Array shaped(const Array& value, const Sizes& shape) {
    return shape == value.shape ? value : add("reshape", {value.name}, shape, {{"shape", with_tokens(shape)}});
  }
  Array flat(const Array& value) { return shaped(value, {value.size()}); }

  Array project(const Array& value, int width) {
    const Array row = flat(value);
    if (below(3) == 0) return add("matmul", {row.name, weight({row.size(), width})}, {width});
    std::vector inputs = {row.name, weight({width, row.size()})};
    if (below(2) == 0) inputs.push_back(weight({width}));
    return add("linear", inputs, {width});
  }

  /// Another branch, with the same shape.
  Array partner(const Array& value) {
    const Array other = values_[below(std::ssize(values_))];
    return shaped(other.size() == value.size() ? other : project(other, value.size()), value.shape);
  }

  void attend(const Array& value) {
    const int dim = std::array{8, 24, 64}.at(below(3));
    const int kv_heads = 1 + below(2);
    const int heads = kv_heads * (1 + below(2));
    const Array row = flat(value);
    std::vector<std::string> inputs;
    for (const int count : {heads, kv_heads, kv_heads})
      inputs.push_back(shaped(project(row, count * dim), {count, dim}).name);
    json keys = {{"causal", below(3) > 0}};
    if (below(2) == 0) {
      inputs.push_back(project(row, heads).name);
      inputs.push_back(add("at_position", {weight({35, 35})}, {35}).name);
      keys.update({{"score", "tanh(a) + b * c"}, {"reads", {any({"key", "query"}), "pair"}}});
    }
    add("attention", inputs, {heads, dim}, keys);
  }

  void grow(const Array& value) {
    const int own = below(std::ssize(value.shape));
    const json along = {{"axis", own + 2}};
    Sizes shape = value.shape;
    const int last = shape.back();
    switch (below(16)) {
      case 0: project(value, size() * (1 + below(12))); break;
      case 1:
        add(any({"gelu", "gelu_tanh", "sigmoid", "softplus", "tanh", "cos", "abs", "neg"}), {value.name}, shape);
        break;
      case 2: add(any({"add", "add", "sub", "maximum"}), {value.name, partner(value).name}, shape); break;
      case 3:
        shape[own] = 1;
        add("elementwise", {value.name, partner(value).name, weight(shape)}, value.shape,
            {{"expression", "tanh(a) * erf(b) + c + 1"}});
        break;
      case 4: {
        const Array row = flat(value);
        const int width = size() * 3;
        add("elementwise", {project(row, width).name, project(row, width).name}, {width},
            {{"expression", any({"silu(a) * b", "a * sigmoid(b)"})}});
        break;
      }
      case 5: add(any({"softmax", "log_softmax"}), {value.name}, shape, along); break;
      case 6:
        if (last >= 8) add("layer_norm", {value.name, weight({last}), weight({last})}, shape, {{"epsilon", 0.1}});
        break;
      case 7: add("rms_norm", {value.name, weight({last})}, shape, {{"epsilon", 0.1}}); break;
      case 8:
        shape[own] = 1;
        add(any({"mean", "max", "min"}), {value.name}, shape, {{"axis", own + 2}, {"keep_axis", true}});
        if (below(2) == 0) add("add", {value.name, values_.back().name}, value.shape);
        break;
      case 9:
        std::swap(shape[own], shape.back());
        add("transpose", {value.name}, shape, {{"axes", {own + 2, -1}}});
        break;
      case 10: {
        const int start = below(2) == 0 ? below(shape[own]) : (shape[own] - 1) / 16 * 8;
        const int step = 1 + below(3) / 2;
        shape[own] = (shape[own] - start + step - 1) / step;
        add("slice", {value.name}, shape, {{"axis", own + 2}, {"start", start}, {"step", step}});
        break;
      }
      case 11: {
        std::vector<std::string> parts(below(6) + 1, value.name);
        parts.push_back(partner(value).name);
        shape[own] *= static_cast<int>(parts.size());
        add("concatenate", parts, shape, along);
        break;
      }
      case 12: {
        const Sizes left = {1 + below(3), 2 + below(18), 1 + below(40)};
        const Sizes right = {left[0], left[2], 1 + below(18)};
        const Array rows = shaped(project(value, Array{"", left}.size()), left);
        const std::string columns =
            below(2) == 0
                ? weight(right)
                : add("softmax", {shaped(project(value, Array{"", right}.size()), right).name}, right, {{"axis", -2}})
                      .name;
        add("matmul", {rows.name, columns}, {left[0], left[1], right[2]});
        break;
      }
      case 13: add("pool", {value.name}, shape, {{"kind", any({"mean", "max", "min"})}}); break;
      case 14: add("pool", {value.name}, shape, {{"kind", "token"}, {"index", below(5) - 2}}); break;
      default: attend(value);
    }
  }

  std::mt19937 random_;
  json file_ = R"({"megaloom_graph": 2, "extents": [{"name": "batch", "max": 8}, {"name": "length", "max": 35}]})"_json;
  std::vector<Array> values_;
  std::set<std::string> read_;
};

}  // namespace

std::filesystem::path example_graph(const std::string& name) {
  return fixture("../../workloads/examples").lexically_normal() / name;
}

Workload open_graph(const json& file) {
  return read_graph_file(JsonField::parse(file.dump(), "g.json"), "g.json", example_graph("short_conv"));
}

json random_graph(unsigned seed) { return RandomGraph(seed).file(); }

void expect_random_graph_is_right(runtime::Device& device, KernelBuilder build, unsigned seed) {
  const Workload workload = open_graph(random_graph(seed));
  const int batch = std::array{6, 70, 1, 8}.at(seed % 4);
  Knobs knobs = {{"signal", seed % 3 == 2 ? "counter" : "data"}, {"fusion", seed % 7 == 6 ? "off" : "on"}};
  Reference reference(workload.graph, *workload.weights);
  for (const std::string scheduler : {"static", "dynamic", "hybrid"}) {
    knobs["scheduler"] = scheduler;
    for (int node = 0; node < 40 && scheduler == "hybrid"; node += 2)
      knobs[fmt::format("n{}.scheduler", node)] = "dynamic";
    LoadedProgram loaded(device,
                         build(compile_leniently(workload.graph, knobs,
                                                 {.workers = device.workers(), .arch = device.arch(), .batch = batch})),
                         workload.graph, *workload.weights);
    Outputs actual;
    Outputs expected;
    for (int step = 0; step < 3 || actual.size() < 32; ++step) {
      const int tokens = step % 2 == 0 ? batch : (batch + 1) / 2;
      const std::vector<Row> rows = program_rows(workload, tokens, tokens % 2 == 0 ? tokens / 2 : tokens, 100 * step);
      std::ranges::move(outputs_of(loaded.session, rows), std::back_inserter(actual));
      std::ranges::move(outputs_of(reference, rows), std::back_inserter(expected));
    }
    EXPECT_NO_THROW(compare_outputs(workload, actual, expected, "the reference"))
        << "seed " << seed << ", " << scheduler;
  }
}

}  // namespace megaloom::test
