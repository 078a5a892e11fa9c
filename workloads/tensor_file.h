#pragma once

#include <filesystem>

#include "core/reference/decoder.h"

namespace megaloom {

/// One step of a program.
struct Inputs {
  std::vector<int64_t> token_shape;  ///< the value of each of the graph's token axes
  std::vector<Row> rows;
};

/// For each token, its outputs side by side.
using Outputs = std::vector<std::vector<float>>;

struct Example {
  Inputs inputs;
  Outputs outputs;  ///< none if only the inputs are given
};

// These take a safetensors file with a tensor for each port, of any usual type. Others in it are ignored.
Inputs read_inputs(const std::filesystem::path& path, const Graph& graph);
Outputs read_outputs(const std::filesystem::path& path, const Graph& graph, const Inputs& inputs);

/// As float32.
void write_outputs(const std::filesystem::path& path, const Graph& graph, const Inputs& inputs, const Outputs& outputs);

/// Keeps a finite value finite in bfloat16. The lowest float32, which masks often hold, would round to minus infinity.
float within_bf16(double value);

std::vector<int64_t> whole_shape(const Graph& graph, const Inputs& inputs, const Port& port);
/// "batch, length, 512"
std::string shape_text(const Graph& graph, const Port& port);

}  // namespace megaloom
