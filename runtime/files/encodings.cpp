#include "runtime/files/encodings.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "manifest/error.h"

namespace megaloom::runtime {
namespace {

using abi::Element;
using abi::Plane;
using abi::ScaleGroup;
using Shape = std::vector<std::int64_t>;

Plane::Type number_type(const NamedTensor& tensor) {
  if (tensor.type == "BF16") return Plane::kBf16;
  if (tensor.type == "F16") return Plane::kF16;
  return tensor.type == "F32" ? Plane::kF32 : Plane::kAbsent;
}

Plane plane_of(const NamedTensor& tensor, Plane::Type type, ScaleGroup group, bool transposed = false) {
  const std::size_t bytes = bytes_of(tensor.name, tensor.type, tensor.shape);
  require(tensor.bytes.size() == bytes, tensor.origin, tensor.name, " holds ", tensor.bytes.size(),
          " bytes and its shape needs ", bytes);
  return {reinterpret_cast<abi::u64>(tensor.bytes.data()),
          tensor.shape.empty() || tensor.shape[0] == 0 ? 0 : bytes / tensor.shape[0], type, transposed ? 1U : 0U,
          group};
}

Plane numbers_of(const NamedTensor& tensor, ScaleGroup group = {}, bool transposed = false) {
  require(number_type(tensor) != Plane::kAbsent, tensor.origin, tensor.name, " has type ", tensor.type,
          ", and must be bfloat16, float16 or float32");
  return plane_of(tensor, number_type(tensor), group, transposed);
}

bool is_scalar(const NamedTensor& tensor) { return std::ranges::count(tensor.shape, 1) == std::ssize(tensor.shape); }

/// The tensors of one quantized matrix, whose names all begin with its module's.
class ModuleReader {
 public:
  ModuleReader(std::string module, const FindTensor& find, const CheckpointRules::Quantization& declared)
      : module_(std::move(module)), find_(find), declared_(declared) {}

  EncodedWeight read(const NamedTensor& values) && {
    weight_.tensors = {values};
    require(values.shape.size() == 2, values.origin, values.name, " is quantized and has shape ",
            shape_text(values.shape), ", which is not a matrix");
    if (values.type == "F8_E4M3") {
      read_fp8(values);
    } else if (values.type == "U8" && take("weight_scale")) {
      read_fp4(values);
    } else if (values.type == "I32" && !values.name.ends_with(".weight")) {
      values.name.ends_with(".qweight") ? read_awq_or_gptq(values) : read_packed_int4(values);
    } else {
      require(!take("weight.absmax") && !take("SCB"), values.origin, values.name,
              " is quantized by bitsandbytes, which is not supported");
      require(values.type == "U8", values.origin, values.name, " has type ", values.type,
              ", which is not supported; quantized weights must be FP8 (E4M3), INT4 or FP4");
      need("weight_scale");
    }
    // Some tools write these for every module.
    for (const char* suffix : {"bias", "weight_zero_point"}) {
      const std::optional<NamedTensor> tensor = find_(module_ + suffix);
      if (tensor && !tensor->is_on_device &&
          std::ranges::count(tensor->bytes, std::byte{0}) == std::ssize(tensor->bytes))
        take(suffix);
    }
    take("weight_shape");
    return std::move(weight_);
  }

 private:
  std::optional<NamedTensor> take(const char* suffix) {
    std::optional<NamedTensor> tensor = find_(module_ + suffix);
    if (tensor) weight_.tensors.push_back(*tensor);
    return tensor;
  }

  NamedTensor need(const char* suffix) {
    std::optional<NamedTensor> tensor = take(suffix);
    const NamedTensor& values = weight_.tensors.front();
    if (tensor) return *tensor;
    throw Error(Failure::kInput, concat(values.origin, values.name, " has type ", values.type,
                                        ", so it is quantized, and the weights lack ", module_, suffix));
  }

  static void require_layout(const NamedTensor& tensor, const char* type, const Shape& shape) {
    require(tensor.type == type && tensor.shape == shape, tensor.origin, tensor.name, " is ", tensor.type, " ",
            shape_text(tensor.shape), ", and its weight needs ", type, " ", shape_text(shape));
  }

  [[nodiscard]] Shape count_of(ScaleGroup group) const {
    const auto count = [](std::int64_t size, int each) { return each == 0 ? 1 : (size + each - 1) / each; };
    return {count(weight_.shape[0], group.rows), count(weight_.shape[1], group.columns)};
  }

  /// A scale's shape alone would pass a truncated one for one of larger groups, so the config must agree.
  void choose_format(Element element, const NamedTensor& scale, bool transposed, std::vector<ScaleGroup> groups) {
    const auto known = std::ssize(groups);
    for (const abi::WeightFormat& format : declared_.formats) {
      if (format.element == element) groups.insert(groups.end() - known, format.group);
    }
    Shape stored = is_scalar(scale) ? Shape{1, 1} : scale.shape;
    if (stored.size() == 1) stored.push_back(1);
    if (transposed) std::ranges::reverse(stored);
    if (groups.empty() && stored.size() == 2 && stored[1] > 0)
      groups.push_back({1, stored[1] == 1 ? 0 : static_cast<int>(weight_.shape[1] / stored[1])});
    const auto group = std::ranges::find(groups, stored, [this](ScaleGroup one) { return count_of(one); });
    Shape wanted = count_of(groups.empty() ? ScaleGroup{1, abi::kSlabColumns} : groups.front());
    if (transposed) std::ranges::reverse(wanted);
    const int columns = groups.empty() ? 0 : (group != groups.end() ? *group : groups.front()).columns;
    require(element == Element::kFp8 || columns == 0 || weight_.shape[1] % columns == 0, scale.origin,
            weight_.tensors.front().name, " has ", weight_.shape[1], " columns, which groups of ", columns,
            " do not divide");
    require(group != groups.end(), scale.origin, scale.name, " has shape ", shape_text(scale.shape),
            ", and its weight and the config's groups need ", shape_text(wanted));
    require(group->is_supported(), scale.origin, scale.name, " has groups of ", columns,
            " columns, and they must have 16, 32, 64 or a multiple of 128");
    weight_.stored.format = {element, *group};
  }

  void read_fp8(const NamedTensor& values) {
    weight_.shape = values.shape;
    const bool has_blocks =
        find_(module_ + "weight_scale_inv") ||
        (!find_(module_ + "weight_scale") && declared_.formats.size() == 1 && declared_.formats[0].group.rows > 1);
    const NamedTensor scale = need(has_blocks ? "weight_scale_inv" : "weight_scale");
    std::vector<ScaleGroup> groups = {{0, 0}, {1, 0}};
    if (declared_.formats.empty()) groups.push_back({abi::kSlabColumns, abi::kSlabColumns});
    choose_format(Element::kFp8, scale, false, groups);
    weight_.stored.values = plane_of(values, Plane::kBytes, {1, 1});
    weight_.stored.factors = numbers_of(scale, weight_.stored.format.group);
  }

  void read_fp4(const NamedTensor& values) {
    abi::StoredWeight& stored = weight_.stored;
    weight_.shape = {values.shape[0], 2 * values.shape[1]};
    const NamedTensor scale = need("weight_scale");
    const bool is_mx = scale.type == "U8" || scale.type == "F8_E8M0";
    choose_format(is_mx ? Element::kMxfp4 : Element::kNvfp4, scale, false, {{1, is_mx ? 32 : 16}});
    stored.values = plane_of(values, Plane::kNibbles, {1, 1});
    stored.smalls = plane_of(scale, Plane::kBytes, stored.format.group);
    if (is_mx) return;
    require_layout(scale, "F8_E4M3", scale.shape);
    stored.divides = values.name.ends_with("_packed") ? 1 : 0;
    const NamedTensor whole = need(stored.divides != 0 ? "weight_global_scale" : "weight_scale_2");
    require(is_scalar(whole), whole.origin, whole.name, " has shape ", shape_text(whole.shape),
            ", and must be one number");
    stored.factors = numbers_of(whole);
  }

  void read_packed_int4(const NamedTensor& values) {
    abi::StoredWeight& stored = weight_.stored;
    weight_.shape = {values.shape[0], 8 * values.shape[1]};
    const NamedTensor scale = need("weight_scale");
    choose_format(Element::kInt4, scale, false, {});
    stored.values = plane_of(values, Plane::kNibbles, {1, 1});
    stored.factors = numbers_of(scale, stored.format.group);
    if (const auto order = take("weight_g_idx")) require_plain_order(*order);
    if (!declared_.has_zero_points && !find_(module_ + "weight_zero_point")) {
      stored.small_offset = 8;
      return;
    }
    const NamedTensor zeros = need("weight_zero_point");
    require_layout(zeros, "I32", {(weight_.shape[0] + 7) / 8, count_of(stored.format.group)[1]});
    stored.smalls = plane_of(zeros, Plane::kNibblesDown, stored.format.group);
  }

  void read_awq_or_gptq(const NamedTensor& values) {
    abi::StoredWeight& stored = weight_.stored;
    const NamedTensor scale = need("scales");
    const bool is_gptq = declared_.gptq_version != 0 || (scale.shape.size() == 2 && scale.shape[1] == values.shape[1]);
    require(!is_gptq || declared_.gptq_version != 0, values.origin, values.name,
            " is GPTQ, whose zero points cannot be read without its quantization_config or quantize_config.json");
    weight_.shape = is_gptq ? Shape{values.shape[1], 8 * values.shape[0]} : Shape{8 * values.shape[1], values.shape[0]};
    choose_format(Element::kInt4, scale, true, {});
    const NamedTensor zeros = need("qzeros");
    require_layout(zeros, "I32", {count_of(stored.format.group)[1], (weight_.shape[0] + 7) / 8});
    stored.values = plane_of(values, is_gptq ? Plane::kNibblesDown : Plane::kAwqNibbles, {1, 1}, true);
    stored.factors = numbers_of(scale, stored.format.group, true);
    stored.smalls = plane_of(zeros, is_gptq ? Plane::kNibbles : Plane::kAwqNibbles, stored.format.group, true);
    stored.small_offset = declared_.gptq_version == 1 ? 1 : 0;
    if (const auto order = take("g_idx")) require_plain_order(*order);
  }

  void require_plain_order(const NamedTensor& order) const {
    require_layout(order, "I32", {weight_.shape[1]});
    require(!order.is_on_device, order.name,
            " cannot be checked in device memory; leave it out if it reorders nothing");
    std::vector<std::int32_t> plain(weight_.shape[1]);
    const int group = weight_.stored.format.group.columns;
    for (int column = 0; group > 0 && column < std::ssize(plain); ++column) plain[column] = column / group;
    require(std::ranges::equal(order.bytes, std::as_bytes(std::span(plain))), order.origin, order.name,
            " reorders the columns of groups (desc_act or actorder), which is not supported");
  }

  std::string module_;
  const FindTensor& find_;
  const CheckpointRules::Quantization& declared_;
  EncodedWeight weight_;
};

EncodedWeight read_plain(const std::string& name, const NamedTensor& tensor) {
  EncodedWeight weight = {{.values = numbers_of(tensor)}, tensor.shape, {tensor}};
  if (!is_activation_scale(name)) return weight;
  require(is_scalar(tensor), tensor.origin, tensor.name, " has shape ", shape_text(tensor.shape),
          ", and only one scale for a layer's keys or values is supported");
  const float scale = tensor.is_on_device ? 1 : weight.stored.values.number(0, 0);
  require(std::isnormal(scale) && scale > 0, tensor.origin, tensor.name, " is ", scale, ", and must be above 0");
  weight.shape = {};
  return weight;
}

}  // namespace

std::optional<EncodedWeight> find_weight(const std::string& name, const FindTensor& find,
                                         const CheckpointRules::Quantization& declared) {
  std::optional<NamedTensor> values = find(name);
  const bool is_module = name == "weight" || name.ends_with(".weight");
  if (values && (!is_module || number_type(*values) != Plane::kAbsent || values->type == "F64"))
    return read_plain(name, *values);
  if (!is_module) return std::nullopt;
  const std::string module = name.substr(0, name.size() - std::strlen("weight"));
  for (const char* suffix : {"weight_packed", "qweight"}) {
    if (!values) values = find(module + suffix);
  }
  if (!values) return std::nullopt;
  return ModuleReader(module, find, declared).read(*values);
}

EncodedWeight rows_of(EncodedWeight weight, abi::RowSlice slice) {
  const NamedTensor& values = weight.tensors.front();
  abi::StoredWeight& stored = weight.stored;
  require((weight.shape.size() == 1 || weight.shape.size() == 2) && weight.shape[0] % slice.period == 0, values.origin,
          values.name, " has shape ", shape_text(weight.shape), ", and must have a multiple of ", slice.period,
          " rows; does the config belong to it?");
  const int rows = stored.format.group.rows;
  require(rows == 0 || rows % abi::kBandRows != 0 || (slice.first | slice.count | slice.period) % abi::kBandRows == 0,
          values.origin, values.name, " has scales for blocks of rows, so its parts must be multiples of ",
          abi::kBandRows, " rows");
  stored.arrange(weight.shape.size() == 2 ? weight.shape[1] : 1, false);
  for (Plane* plane : {&stored.values, &stored.factors, &stored.smalls}) plane->slice = slice;
  weight.shape[0] = weight.shape[0] / slice.period * slice.count;
  return weight;
}

bool is_activation_scale(const std::string& name) {
  const auto ends = [&](const char* ending) { return name.ends_with(ending); };
  return std::ranges::any_of(
      std::array{".input_scale", ".input_global_scale", ".input_zero_point", ".output_scale", ".output_zero_point",
                 ".q_scale", ".k_scale", ".v_scale", ".kv_scale", ".prob_scale"},
      ends);
}

std::size_t bytes_of(const std::string& name, const std::string& type, const std::vector<std::int64_t>& shape) {
  std::int64_t bytes = type.ends_with("32") ? 4 : (type.ends_with("16") ? 2 : 1);
  for (const std::int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes))
      throw Error(Failure::kInput, name + " has the absurd shape " + shape_text(shape));
  }
  return bytes;
}

std::string shape_text(const std::vector<std::int64_t>& shape) {
  std::string text;
  for (const std::int64_t extent : shape) text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return "[" + text + "]";
}

}  // namespace megaloom::runtime
