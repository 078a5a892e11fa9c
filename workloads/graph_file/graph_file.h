#pragma once

#include "runtime/files/json.h"
#include "workloads/workload.h"

namespace megaloom {

/// Whether a JSON file means to be one.
bool is_graph_file(const JsonField& root);

/// The files that it names are relative to `folder`.
Workload read_graph_file(const JsonField& root, const std::string& name, const std::filesystem::path& folder);

/// A built-in model as a graph file, with a node on each line.
std::string graph_file_text(const Workload& workload);

/// The same layout, for any graph file's JSON.
std::string format_graph_file(const nlohmann::ordered_json& root);

}  // namespace megaloom
