#pragma once

// What checking a program needs beyond checking a decoder.

#include "codegen/kernels.h"
#include "validate/session.h"
#include "workloads/workload.h"

namespace megaloom {

/// A program's kernel on a device, with its own weights.
struct LoadedProgram {
  LoadedProgram(runtime::Device& device, const Kernel& kernel, const Graph& graph, const WeightSource& weights)
      : residence(device, kernel, weights, {1, 1}), session(residence, graph, kernel) {}

  Residence residence;
  Session session;
};

/// Whole sequences of `length`. They are the example's tokens from `first` on, in a circle, or else seeded ones.
std::vector<Row> program_rows(const Workload& workload, int tokens, int length, int first);
/// The longest sequences that the graph allows and that make up a step of this size.
int sequence_length_for(const Graph& graph, int tokens);

/// Values for each token.
int64_t narrowest_output(const Graph& graph);

Outputs outputs_of(Decoder& program, std::span<const Row> rows);

/// The largest relative error of any output, over a few tokens at a time. Throws WrongResult if it is too large.
double compare_outputs(const Workload& workload, const Outputs& actual, const Outputs& expected, const char* oracle);

/// The least that a kernel must take to run the example.
int example_tokens(const Workload& workload);
/// Runs the example in steps of up to `batch` tokens, each filled with it as often as it fits. Returns the error.
double hold_against_example(Decoder& program, int batch, const Workload& workload);

/// For a graph with custom tiles, what stands in for the reference: a kernel that has given the example's outputs.
Kernel proven_kernel(runtime::Device& device, KernelBuilder build, const Workload& workload, const Knobs& knobs,
                     int batch);

}  // namespace megaloom
