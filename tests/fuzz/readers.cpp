// Whatever the bytes, a reader must succeed or throw InputError. MEGALOOM_FUZZ names the reader.

#include <fstream>
#include <map>

#include "codegen/emit.h"
#include "core/compile.h"
#include "core/support/error.h"
#include "core/support/files.h"
#include "manifest/error.h"
#include "profiler/timeline/timeline.h"
#include "profiler/trace/compressed_stream.h"
#include "profiler/trace/file.h"
#include "runtime/files/safetensors.h"
#include "workloads/checkpoint/attach.h"
#include "workloads/graph_file/graph_file.h"

namespace {

using namespace megaloom;

const std::filesystem::path& example_folder() {
  static const std::filesystem::path kFolder = MEGALOOM_SOURCE "/workloads/examples/short_conv";
  return kFolder;
}

void fuzz_graph(const std::string& bytes) {
  if (bytes.find("\"/") != std::string::npos || bytes.find("..") != std::string::npos ||
      bytes.find('\\') != std::string::npos)
    return;  // stay in the folder
  const Workload workload = read_graph_file(JsonField::parse(bytes, "graph"), "graph", example_folder());
  for (const int batch : {1, 9}) emit_source(compile(workload.graph, {}, {.workers = 4, .batch = batch}));
}

void fuzz_safetensors(const std::string& bytes) {
  static const TemporaryFolder kFolder;
  static const Workload kWorkload = open_workload(example_folder() / "short_conv.json");
  const std::filesystem::path path = kFolder / "model.safetensors";
  std::ofstream(path, std::ios::binary) << bytes;
  if (SafetensorsFile(path).tensors().contains("x")) {
    read_outputs(path, kWorkload.graph, read_inputs(path, kWorkload.graph));
  } else {
    Workload workload = kWorkload;
    attach_weights(workload, path);
  }
}

/// Few changes would get past the checksum, so bytes that are no whole file are taken as its contents.
void fuzz_trace(const std::string& bytes) {
  std::string file = bytes.starts_with("MEGA") ? bytes : std::string("MEGALOOM TRACE\r\n\2\0\0\0", 20);
  if (!bytes.starts_with("MEGA")) {
    trace::Compressor stream(file);
    stream.write(std::as_bytes(std::span(bytes)));
    stream.finish();
  }
  const trace::Timeline timeline(trace::decode(file, "trace"));
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static const auto kReader = std::map<std::string, void (*)(const std::string&)>{
      {"graph", fuzz_graph},
      {"safetensors", fuzz_safetensors},
      {"trace", fuzz_trace}}.at(environment("MEGALOOM_FUZZ").value_or("graph"));
  try {
    kReader({data, size});
  } catch (const Error& error) {
    if (error.failure() != Failure::kInput) throw;
  }
  return 0;
}
