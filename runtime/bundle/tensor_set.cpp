#include "runtime/bundle/tensor_set.h"

#include <algorithm>
#include <set>

#include "manifest/error.h"
#include "runtime/files/checkpoint_names.h"

namespace megaloom::bundle {
namespace {

constexpr const char* kEmbedding = "model.embed_tokens.weight";
constexpr const char* kHead = "lm_head.weight";

std::string shape_text(const TensorSet::Shape& shape) {
  std::string text;
  for (const std::int64_t extent : shape) text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return "[" + text + "]";
}

}  // namespace

std::size_t TensorSet::size_of(const std::string& name, const Shape& shape, abi::SourceType type) {
  std::int64_t bytes = type == abi::kSourceF32 ? 4 : 2;
  for (const std::int64_t extent : shape) {
    require(extent >= 0 && !__builtin_mul_overflow(bytes, extent, &bytes), name, " has the absurd shape ",
            shape_text(shape));
  }
  return bytes;
}

void TensorSet::add(const std::string& name, const Shape& shape, const runtime::SourceTensor& source) {
  require(source.bytes.size() == size_of(name, shape, source.type), name, " holds ", source.bytes.size(),
          " bytes, which is not a ", shape_text(shape));
  const std::vector<runtime::NamedPart> parts = runtime::named_parts(name, shape);
  require(!parts.empty(), name, " has shape ", shape_text(shape), ", which is not [experts, rows, columns]");
  const std::size_t bytes = source.bytes.size() / parts.size();
  for (std::size_t index = 0; index < parts.size(); ++index) {
    tensors_[parts[index].name] = {parts[index].shape,
                                   {source.type, source.bytes.subspan(index * bytes, bytes), source.is_on_device}};
  }
}

runtime::SourceTensor TensorSet::find(const std::string& name) const {
  return tensors_.at(runtime::usual_name(name)).source;
}

/// A checkpoint of a tied model may hold the embedding, the head, or both.
void TensorSet::tie_head() {
  const auto head = tensors_.extract(kHead);
  if (!head) return;
  const runtime::SourceTensor& embedding = tensors_.try_emplace(kEmbedding, head.mapped()).first->second.source;
  const std::span<const std::byte> twin = head.mapped().source.bytes;
  require(
      twin.data() == embedding.bytes.data() || (!embedding.is_on_device && std::ranges::equal(twin, embedding.bytes)),
      "these kernels tie the head to the embedding, and ", kHead,
      " is another tensor; leave it out, or export for these weights");
}

void TensorSet::check(const Manifest& manifest, bool allows_extras) {
  const auto needs = [&](const char* name) {
    return std::ranges::count(manifest.weights, name, &Manifest::Weight::name) > 0;
  };
  if (needs(kEmbedding) && !needs(kHead)) tie_head();
  std::set<std::string> used;
  for (const auto& [name, offset, packing, shape, split_axis] : manifest.weights) {
    const auto found = tensors_.find(runtime::usual_name(name));
    require(found != tensors_.end(), "the weights lack ", name);
    require(found->second.shape == shape, name, " has shape ", shape_text(found->second.shape),
            " and these kernels need ", shape_text(shape));
    used.insert(found->first);
  }
  for (const auto& [name, entry] : tensors_) {
    require(allows_extras || used.contains(name) || name.ends_with("rotary_emb.inv_freq"),
            "nothing in these kernels uses ", name, "; were they exported for this model?");
  }
}

}  // namespace megaloom::bundle
