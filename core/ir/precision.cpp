#include "core/ir/precision.h"

#include <numeric>
#include <ranges>
#include <set>

#include "core/ir/graph.h"
#include "core/precision_text.h"
#include "core/support/error.h"
#include "manifest/format_names.h"

namespace megaloom {
namespace {

/// INT4 has groups of 128, as published checkpoints do, or the largest that divide a row.
abi::WeightFormat format_for(const std::string& name, const Tensor& weight) {
  using enum abi::Element;
  if (name == "fp8") return {kFp8, {abi::kBandRows, abi::kSlabColumns}};
  if (name == "int4") return {kInt4, {1, static_cast<int>(std::max<int64_t>(std::gcd(weight.width(), 128), 32))}};
  if (name == "mxfp4") return {kMxfp4, {1, 32}};
  if (name == "nvfp4") return {kNvfp4, {1, 16}};
  throw InputError("cannot quantize to '{}'; choose from: {}", name, join(quantize_choices(), ", "));
}

/// What precedes the name of the projection that makes an attention's values.
std::string module_of(const Graph& graph, const Node& node) {
  for (View view = std::get<Attention>(node.op).value;;) {
    const auto writer =
        std::ranges::find(graph.nodes, view.tensor, [](const Node& one) { return one.output().tensor; });
    if (writer == graph.nodes.end() || writer->inputs().empty()) return node.name();
    if (const auto* linear = std::get_if<Linear>(&writer->op)) {
      const std::string& weight = graph[linear->weight].name;
      return weight.substr(0, weight.rfind('.', weight.rfind('.') - 1));
    }
    view = writer->inputs().front();
  }
}

/// Of the matmul that makes a decoder's logits, which may then be scaled or capped.
TensorId head_output(const Graph& graph) {
  if (graph.vocabulary() == 0) return -1;
  TensorId logits = graph.outputs.front().view.tensor;
  for (const Node& node : std::views::reverse(graph.nodes)) {
    const auto* op = std::get_if<Elementwise>(&node.op);
    if (op != nullptr && op->output.tensor == logits && op->formula.is_plain(1))
      logits = op->formula.operands.front().view.tensor;
  }
  return logits;
}

void narrow_caches(Graph& graph) {
  if (!graph.has_cache()) throw InputError("an FP8 KV cache needs a model that has a KV cache");
  if (graph.holds<LatentAttention>())
    throw InputError("latent attention keeps its cache in bfloat16 only; leave out --kv-cache");
  for (Node& node : graph.nodes) {
    auto* attention = std::get_if<Attention>(&node.op);
    if (attention == nullptr) continue;
    if (attention->head_dim() % 16 != 0)
      throw InputError("an FP8 KV cache needs a head_dim that is a multiple of 16, not {}", attention->head_dim());
    Tensor scales = {node.name() + ".scales", TensorKind::kWeight, DType::kF32, {2}};
    const std::string module = module_of(graph, node);
    for (const char* name : {".k_scale", ".v_scale"}) {
      scales.parts.push_back(
          {.name = module + name, .rows = 1, .first_row = std::ssize(scales.parts), .mean = 1, .is_optional = true});
    }
    attention->scales = graph.add(std::move(scales));
    for (const View& cache : {attention->key_cache, attention->value_cache})
      graph.tensors[cache.tensor].type = DType::kFp8;
  }
}

}  // namespace

std::vector<TensorId> projections_of(const Graph& graph) {
  std::set<TensorId> weights;
  std::set<TensorId> others;
  const TensorId logits = head_output(graph);
  for (const Node& node : graph.nodes) {
    const auto* linear = std::get_if<Linear>(&node.op);
    // A decoder's matmul with a single output gates an expert, as a router does.
    const bool projects = linear != nullptr
                              ? linear->output.tensor != logits && (logits < 0 || linear->output.width > 1)
                              : std::holds_alternative<Experts>(node.op);
    for (const View& input : node.inputs()) {
      if (graph[input].is_matrix()) (projects ? weights : others).insert(input.tensor);
    }
  }
  std::vector<TensorId> projections;
  std::ranges::set_difference(weights, others, std::back_inserter(projections));
  return projections;
}

void set_format(Tensor& weight, const abi::WeightFormat& format) {
  // Only FP8 may end in a short block.
  if (format.element != abi::Element::kFp8 && format.group.columns > 0 && weight.width() % format.group.columns != 0) {
    throw InputError("{} has {} columns, which groups of {} do not divide, so it cannot be {}",
                     weight.parts.front().name, weight.width(), format.group.columns, name_of(format.element));
  }
  weight.format = format;
}

void apply(const Precision& precision, Graph& graph) {
  if (!precision.quantize.empty()) {
    if (const auto known =
            std::ranges::find_if(graph.tensors, [](const Tensor& one) { return one.format.is_quantized(); });
        known != graph.tensors.end()) {
      throw InputError("{} is already quantized, as {}; leave out --quantize", known->parts.front().name,
                       name_of(known->format));
    }
    const std::vector<TensorId> projections = projections_of(graph);
    if (projections.empty()) throw InputError("this graph has no matmul whose weight could be quantized");
    for (const TensorId id : projections)
      set_format(graph.tensors[id], format_for(precision.quantize, graph.tensors[id]));
  }
  if (precision.kv_cache == "fp8") {
    narrow_caches(graph);
  } else if (precision.kv_cache != Precision::kUsualCache) {
    throw InputError("the KV cache cannot be '{}'; choose from: {}", precision.kv_cache,
                     join(kv_cache_choices(), ", "));
  }
}

}  // namespace megaloom
