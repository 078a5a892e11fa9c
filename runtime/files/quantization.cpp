#include "runtime/files/quantization.h"

#include <algorithm>

#include "manifest/error.h"

namespace megaloom::runtime {
namespace {

using abi::Element;
using Quantization = CheckpointRules::Quantization;

constexpr int kLargestGroup = 1 << 20;
constexpr abi::WeightFormat kWholeFp8 = {Element::kFp8, {0, 0}};
constexpr abi::WeightFormat kNvfp4 = {Element::kNvfp4, {1, 16}};
constexpr abi::WeightFormat kMxfp4 = {Element::kMxfp4, {1, 32}};

std::string spelling_of(const JsonField& field) {
  std::string text = canonical(field);
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return text;
}

/// The key may also be left out.
void allow_only(const JsonField& field, std::initializer_list<std::string_view> values, const char* supported) {
  const std::string value = spelling_of(field);
  if (value != "null" && std::ranges::find(values, value) == values.end())
    field.refuse(concat("is ", field.dump(), ", which is not supported; ", supported));
}

int columns_of(const JsonField& field, int usual = abi::kSlabColumns) {
  const int columns = field ? std::max(static_cast<int>(field.integer(-1, kLargestGroup)), 0) : usual;
  if (!abi::ScaleGroup{1, columns}.is_supported())
    field.refuse(concat("is ", columns, "; a group must have 16, 32, 64 or a multiple of 128 columns"));
  return columns;
}

abi::WeightFormat blocks_of(const JsonField& field) {
  const std::vector<JsonField> sizes = field.items();
  if (sizes.size() != 2) field.refuse("must be the rows and the columns of a block");
  return {Element::kFp8, {static_cast<int>(sizes[0].integer(1, kLargestGroup)), columns_of(sizes[1])}};
}

Quantization read_fp8(const JsonField& root) {
  allow_only(root["fmt"], {"e4m3"}, "only E4M3 is");
  return {{root["weight_block_size"] ? blocks_of(root["weight_block_size"]) : kWholeFp8}};
}

Quantization read_int4(const JsonField& root, bool is_gptq) {
  allow_only(root["bits"], {"4"}, "only 4 bits are");
  Quantization found = {{{Element::kInt4, {1, columns_of(root["group_size"])}}}};
  const JsonField layout = root["checkpoint_format"] ? root["checkpoint_format"] : root["format"];
  if (!is_gptq) {
    for (const JsonField& field : {root["version"], layout}) allow_only(field, {"gemm"}, "only AWQ's gemm layout is");
    return found;
  }
  allow_only(layout, {"gptq", "gptq_v2"}, "only gptq and gptq_v2 are");
  if (spelling_of(root["static_groups"]) != "true" && found.formats[0].group.columns != 0)
    allow_only(root["desc_act"], {"false"}, "it reorders the columns of GPTQ's groups");
  // Single modules may then have other groups, which g_idx confirms.
  for (int columns = 16; canonical(root["dynamic"]) != "null" && columns <= 256; columns *= 2)
    found.formats.push_back({Element::kInt4, {1, columns}});
  found.gptq_version = spelling_of(layout) == "gptq_v2" ? 2 : 1;
  return found;
}

abi::WeightFormat read_scheme(const JsonField& weights) {
  const bool is_float = spelling_of(weights["type"]) == "float";
  const bool is_fp8 = is_float && spelling_of(weights["num_bits"]) == "8";
  if (!is_fp8) allow_only(weights["num_bits"], {"4"}, "weights must be 4-bit integers, or floats of 4 or 8 bits");
  allow_only(weights["actorder"], {"false", "static", "weight"}, "it reorders the columns of groups");
  if (is_float && !is_fp8) {
    allow_only(weights["group_size"], {"16", "32"}, "FP4 has groups of 16 or 32");
    return spelling_of(weights["group_size"]) == "32" ? kMxfp4 : kNvfp4;
  }
  const std::string strategy = spelling_of(weights["strategy"]);
  if (is_fp8 && strategy == "block") return blocks_of(weights["block_structure"]);
  if (is_fp8 && strategy == "tensor") return kWholeFp8;
  allow_only(weights["strategy"], {"group", "channel"}, "scales must be by group or by channel");
  return {is_fp8 ? Element::kFp8 : Element::kInt4,
          {1, strategy == "channel" ? 0 : columns_of(weights["group_size"], 0)}};
}

Quantization read_compressed_tensors(const JsonField& root) {
  allow_only(root["sparsity_config"]["format"], {"dense"}, "sparse weights are not");
  allow_only(root["transform_config"], {}, "transforms of weights and activations are not");
  Quantization found;
  const JsonField groups = root["config_groups"];
  found.has_zero_points = true;
  for (const std::string& name : groups ? groups.keys() : std::vector<std::string>()) {
    const JsonField weights = groups[name]["weights"];
    if (weights && found.formats.emplace_back(read_scheme(weights)).element == Element::kInt4)
      found.has_zero_points &= spelling_of(weights["symmetric"]) == "false";
  }
  found.has_zero_points &= std::ranges::count(found.formats, Element::kInt4, &abi::WeightFormat::element) > 0;
  allow_only(root["format"],
             {"dense", "float-quantized", "naive-quantized", "pack-quantized", "nvfp4-pack-quantized",
              "mxfp4-pack-quantized", "mixed-precision"},
             "float-quantized, pack-quantized and its FP4 forms are");
  return found;
}

Quantization read_modelopt(const JsonField& algorithm) {
  allow_only(algorithm, {"fp8", "fp8_per_channel_per_token", "nvfp4"}, "of ModelOpt's formats, FP8 and NVFP4 are");
  if (!algorithm) return {};
  if (spelling_of(algorithm) == "nvfp4") return {{kNvfp4}};
  return {{{Element::kFp8, {spelling_of(algorithm) == "fp8" ? 0 : 1, 0}}}};
}

}  // namespace

Quantization read_quantization(const ConfigFiles& files) {
  allow_only(files.model["quantization"], {}, "MLX's quantized weights are not");
  JsonField root = files.find({"quantization_config", "compression_config"});
  if (!root && files.quantization) root = *files.quantization;
  if (canonical(root) == "null") return {};
  if (root["quantization"]) root = root["quantization"];  // as ModelOpt's own file has it
  const std::string method = spelling_of(root["quant_method"]);
  if (method == "fp8") return read_fp8(root);
  if (method == "mxfp4") return {{kMxfp4}};
  if (method == "compressed-tensors") return read_compressed_tensors(root);
  if (method.starts_with("modelopt") || !root["quant_algo"].is_absent()) return read_modelopt(root["quant_algo"]);
  allow_only(root["quant_method"], {"awq", "gptq"}, "fp8, compressed-tensors, awq, gptq, modelopt and mxfp4 are");
  if (method == "null" && !root["bits"]) root["quant_method"].refuse("is missing, so the weights' format is unknown");
  return read_int4(root, method != "awq");
}

}  // namespace megaloom::runtime
