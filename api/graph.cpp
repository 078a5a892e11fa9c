#include <nlohmann/json.hpp>

#include "core/support/outputs.h"
#include "errors.h"
#include "workloads/graph_file/graph_file.h"
#include "workloads/graph_file/limits.h"

namespace megaloom::api {
namespace {

using Json = nlohmann::ordered_json;

Json parse_value(const std::string& text, const std::string& what) {
  return with_public_errors([&] {
    static_cast<void>(JsonField::parse("{\"value\": " + text + "\n}", what));  // for its limits and its messages
    Json value = Json::parse(text, nullptr, false, true);
    if (value.is_discarded()) throw InputError("{}: not valid JSON", what);
    return value;
  });
}

Json shape_json(const Graph::Shape& shape) {
  Json axes = Json::array();
  for (const auto& axis : shape) std::visit([&](const auto& value) { axes.push_back(value); }, axis);
  return axes;
}

/// So that it can be saved in another folder.
void anchor_paths(Json& root, const std::filesystem::path& folder) {
  const auto anchor = [&](Json& holder, const char* key) {
    if (!holder.contains(key) || !holder[key].is_string()) return;
    std::string path = holder[key];
    std::ranges::replace(path, '\\', '/');
    holder[key] = (folder / path).lexically_normal();
  };
  anchor(root, "weights_from");
  for (const char* key : {"inputs", "outputs"}) {
    if (root.contains("example")) anchor(root["example"], key);
  }
  for (Json& node : root["nodes"]) anchor(node, "file");
}

}  // namespace

struct Graph::Contents {
  std::string put(const char* list, const Json& item) {
    Json& items = root[list];
    if (!items.is_array()) items = Json::array();
    const auto same = std::ranges::find_if(
        items, [&](const Json& other) { return other.contains("name") && other["name"] == item["name"]; });
    (same == items.end() ? items.emplace_back() : *same) = item;
    return item["name"];
  }

  Json root = {{graph_file::kVersionKey, graph_file::kVersion}};
};

Graph::Graph() : contents_(std::make_unique<Contents>()) {}

Graph::Graph(const std::string& workload) : Graph() {
  with_public_errors([&] {
    const Workload opened = open_workload(workload);
    contents_->root =
        Json::parse(opened.is_graph_file ? read_text(workload) : graph_file_text(opened), nullptr, true, true);
    if (opened.is_graph_file) anchor_paths(contents_->root, std::filesystem::absolute(workload).parent_path());
  });
}

Graph::Graph(Graph&& other) noexcept = default;
Graph& Graph::operator=(Graph&& other) noexcept = default;
Graph::~Graph() = default;

std::string Graph::extent(const std::string& name, int max) {
  return contents_->put("extents", {{"name", name}, {"max", max}});
}

std::string Graph::input(const std::string& name, const Shape& shape, const std::string& type) {
  return contents_->put("inputs", {{"name", name}, {"shape", shape_json(shape)}, {"type", type}});
}

std::string Graph::weight(const std::string& name, const Shape& shape) {
  return contents_->put("weights", {{"name", name}, {"shape", shape_json(shape)}});
}

std::string Graph::node(const std::string& name, const std::string& op, const std::vector<std::string>& inputs,
                        const std::string& attributes) {
  const Json others = parse_value(attributes, "the attributes of " + name);
  if (!others.is_object() || others.contains("name"))
    throw Error(static_cast<int>(Failure::kInput), "the attributes of " + name + " must be an object with no name");
  Json item = {{"name", name}, {"op", op}, {"inputs", inputs}};
  item.update(others);
  return contents_->put("nodes", item);
}

std::string Graph::output(const std::string& name, const std::string& type) {
  return contents_->put("outputs", {{"name", name}, {"type", type}});
}

void Graph::set(const std::string& key, const std::string& json) { contents_->root[key] = parse_value(json, key); }

std::string Graph::json() const {
  return with_public_errors([&] { return format_graph_file(contents_->root); });
}

void Graph::save(const std::string& path) const {
  with_public_errors([&] {
    const std::string text = format_graph_file(contents_->root);
    const Workload read =
        read_graph_file(JsonField::parse(text, path), path, std::filesystem::path(path).parent_path());
    write_output(path, text, {read.files.begin() + 1, read.files.end()});
  });
}

}  // namespace megaloom::api
