#include "runtime/files/checkpoint.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "manifest/error.h"
#include "manifest/format_names.h"
#include "runtime/files/quantization.h"
#include "runtime/files/weight_files.h"

namespace megaloom::runtime {
namespace fs = std::filesystem;
namespace {

/// MODULE.EXPERT.PART, as one of a rule's parts.
struct ExpertName {
  std::string stack;  ///< MODULE and the rule's tensor
  std::int64_t expert = -1;
  std::size_t part = 0;
};

std::optional<ExpertName> parse_expert(const std::string& name, const CheckpointRules::FusedExperts& rule) {
  const auto part = std::ranges::find_if(rule.parts, [&](const std::string& one) { return name.ends_with("." + one); });
  if (part == rule.parts.end()) return std::nullopt;
  const std::string module = name.substr(0, name.size() - part->size() - 1);
  const std::size_t number_at = module.rfind('.') + 1;
  ExpertName found = {module.substr(0, number_at) + rule.stored, -1,
                      static_cast<std::size_t>(part - rule.parts.begin())};
  std::from_chars(module.data() + number_at, module.data() + module.size(), found.expert);
  return found.expert >= 0 ? std::optional(found) : std::nullopt;
}

/// Of "first:end/period]".
std::optional<abi::RowSlice> parse_slice(std::string_view text) {
  std::array<abi::u32, 3> numbers{};
  for (std::size_t index = 0; index < numbers.size(); ++index) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), numbers.at(index));
    text.remove_prefix(end - text.data());
    if (error != std::errc() || !text.starts_with(":/]"[index])) return std::nullopt;
    text.remove_prefix(1);
  }
  const auto [first, end, period] = numbers;
  if (!text.empty() || first >= end || end > period) return std::nullopt;
  return abi::RowSlice{first, end - first, period};
}

}  // namespace

Checkpoint Checkpoint::open(const fs::path& folder_or_file, const CheckpointRules& rules) {
  std::error_code ignored;
  const std::optional<fs::path> path =
      fs::is_directory(folder_or_file, ignored) ? find_weights(folder_or_file) : folder_or_file;
  if (!path) throw Error(Failure::kInput, folder_or_file.string() + ": holds no safetensors file");
  Checkpoint checkpoint(rules);
  if (is_listed(folder_or_file / "config.json"))
    checkpoint.rules_.quantization = read_quantization(ConfigFiles::read(folder_or_file));
  if (path->string().ends_with(".index.json")) {
    checkpoint.paths_.push_back(*path);
    for (const fs::path& shard : shards_of(*path)) checkpoint.add_file(shard);
  } else {
    checkpoint.add_file(*path);
  }
  return checkpoint;
}

void Checkpoint::add_file(const fs::path& path) {
  paths_.push_back(path);
  for (const auto& [name, entry] : files_.emplace_back(path).tensors())
    tensors_[name] = {entry, name, path.string() + ": "};
}

void Checkpoint::borrow(const Checkpoint& lender) {
  for (const std::string& name : rules_.borrowed) {
    std::optional<NamedTensor> lent = find(name) ? std::nullopt : lender.find(name);
    if (!lent) continue;
    lent->name = name;
    add(*lent);
    std::ranges::copy(lender.files_, std::back_inserter(files_));
  }
}

std::optional<EncodedWeight> Checkpoint::weight(const std::string& name) const {
  const FindTensor find_tensor = [this](const std::string& tensor) { return find(tensor); };
  if (auto whole = find_weight(name, find_tensor, rules_.quantization)) return whole;
  const std::size_t bracket = name.rfind('[');
  const std::optional<abi::RowSlice> slice = parse_slice(std::string_view(name).substr(bracket + 1));
  if (bracket == std::string::npos || !slice) return find_in_turns(name);
  const std::optional<EncodedWeight> whole = find_weight(name.substr(0, bracket), find_tensor, rules_.quantization);
  return whole ? std::optional(rows_of(*whole, *slice)) : std::nullopt;
}

std::vector<std::string> Checkpoint::left_out() const {
  std::vector<std::string> found;
  std::ranges::copy_if(rules_.left_out, std::back_inserter(found), [this](const std::string& start) {
    const auto next = tensors_.lower_bound(start);
    return next != tensors_.end() && next->first.starts_with(start);
  });
  return found;
}

std::optional<NamedTensor> Checkpoint::find(const std::string& name) const {
  if (auto tensor = find_by_alias(name)) return tensor;
  const auto tie = std::ranges::find(rules_.ties, name, &CheckpointRules::Tie::used);
  return tie == rules_.ties.end() ? find_fused(name) : find_by_alias(tie->twin);
}

std::optional<NamedTensor> Checkpoint::find_by_alias(const std::string& name) const {
  std::vector<std::string> spellings = {name};
  for (const auto& [used, stored] : rules_.aliases) {
    for (std::string spelling : std::vector(spellings)) {
      const std::size_t at = spelling.find(used);
      if (at != std::string::npos) spellings.push_back(spelling.replace(at, used.size(), stored));
    }
  }
  for (const std::string& spelling : spellings) {
    if (const auto found = tensors_.find(spelling); found != tensors_.end()) return found->second;
  }
  return std::nullopt;
}

std::optional<NamedTensor> Checkpoint::find_expert(const std::string& stack, std::int64_t expert) const {
  std::optional<NamedTensor> tensor = find_by_alias(stack);
  if (!tensor) return std::nullopt;
  require(tensor->shape.size() >= 2, tensor->origin, tensor->name, " has shape ", shape_text(tensor->shape),
          ", which is not one for each expert");
  if (expert >= tensor->shape[0]) return std::nullopt;
  const std::size_t size = tensor->bytes.size() / tensor->shape[0];
  tensor->bytes = tensor->bytes.subspan(expert * size, size);
  tensor->shape.erase(tensor->shape.begin());
  tensor->origin += "expert " + std::to_string(expert) + " of ";
  return tensor;
}

std::optional<NamedTensor> Checkpoint::find_fused(const std::string& name) const {
  for (const CheckpointRules::FusedExperts& rule : rules_.fused_experts) {
    const std::optional<ExpertName> place = rule.takes_turns ? std::nullopt : parse_expert(name, rule);
    const std::optional<NamedTensor> stack = place ? find_by_alias(place->stack) : std::nullopt;
    if (!place || !stack) continue;
    const std::int64_t parts = std::ssize(rule.parts);
    require(stack->shape.size() == 3 && stack->shape[1] % parts == 0, stack->origin, stack->name, " has shape ",
            shape_text(stack->shape), ", which is not [experts, rows, columns]");
    std::optional<NamedTensor> tensor = find_expert(place->stack, place->expert);
    if (!tensor) break;
    const std::size_t size = tensor->bytes.size() / parts;
    tensor->bytes = tensor->bytes.subspan(place->part * size, size);
    tensor->shape[0] /= parts;
    return tensor;
  }
  return std::nullopt;
}

std::optional<EncodedWeight> Checkpoint::find_in_turns(const std::string& name) const {
  const std::string module = name.substr(0, name.rfind('.') + 1);
  const std::string role = name.substr(module.size());
  for (const CheckpointRules::FusedExperts& rule : rules_.fused_experts) {
    const std::optional<ExpertName> place = rule.takes_turns ? parse_expert(module + "weight", rule) : std::nullopt;
    if (!place) continue;
    // One expert's tensors, under the names that a module of its own would give them.
    const auto of_expert = [&, at = *place](const std::string& own) -> std::optional<NamedTensor> {
      if (own == "bias") return find_expert(at.stack + "_bias", at.expert);
      if (own == "weight_scale") return find_expert(at.stack + "_scales", at.expert);
      if (own != "weight") return std::nullopt;
      std::optional<NamedTensor> blocks = find_expert(at.stack + "_blocks", at.expert);
      if (blocks && blocks->shape.size() == 3) blocks->shape = {blocks->shape[0], blocks->shape[1] * blocks->shape[2]};
      return blocks ? blocks : find_expert(at.stack, at.expert);
    };
    std::optional<EncodedWeight> all = find_weight(role, of_expert, rules_.quantization);
    if (!all) break;
    if (all->shape.size() == 2 && !all->stored.format.is_quantized()) {
      all->stored.arrange(all->shape[1], true);
      std::ranges::reverse(all->shape);
    }
    return rows_of(*all, {static_cast<abi::u32>(place->part), 1, static_cast<abi::u32>(rule.parts.size())});
  }
  return std::nullopt;
}

bool Checkpoint::differ(const CheckpointRules::Tie& tie) const {
  const std::optional<NamedTensor> used = find_by_alias(tie.used);
  const std::optional<NamedTensor> twin = find_by_alias(tie.twin);
  if (!used || !twin) return used && weight(tie.twin);  // which is quantized, under another name
  if (used->type != twin->type || used->shape != twin->shape || used->bytes.size() != twin->bytes.size()) return true;
  if (used->bytes.data() == twin->bytes.data()) return false;
  if (used->is_on_device || twin->is_on_device) return true;
  constexpr std::size_t kPiece = std::size_t{16} << 20;
  for (std::size_t at = 0; at < used->bytes.size(); at += kPiece) {
    const std::size_t size = std::min(kPiece, used->bytes.size() - at);
    if (std::memcmp(&used->bytes[at], &twin->bytes[at], size) != 0) return true;
    release(used->bytes.subspan(at, size));
    release(twin->bytes.subspan(at, size));
  }
  return false;
}

bool Checkpoint::is_weight(const NamedTensor& tensor) const {
  if (tensor.type == "I64" || tensor.type == "BOOL") return false;  // a module's buffer
  if (is_activation_scale(tensor.name)) return false;
  if (std::ranges::any_of(rules_.left_out, [&](const std::string& start) { return tensor.name.starts_with(start); }))
    return false;
  return std::ranges::none_of(rules_.ignored, [&](const std::string& ending) { return tensor.name.ends_with(ending); });
}

void Checkpoint::require_fit(const Manifest::Weight& needed, const EncodedWeight& found,
                             std::string_view describer) const {
  const NamedTensor& values = found.tensors.front();
  const abi::WeightFormat& format = found.stored.format;
  require(found.shape == needed.shape, values.origin, values.name,
          format.is_quantized() ? " stands for a matrix of" : " has", " shape ", shape_text(found.shape), " and ",
          describer, " implies ", shape_text(needed.shape), "; do they belong together?");
  require(!needed.transposed || format.is_quantized() || !found.stored.is_arranged(), values.origin, needed.name,
          " is a part of ", values.name, ", so it cannot be taken transposed");
  const abi::WeightFormat& wanted = needed.place.format;
  require(
      format.is_quantized() ? wanted.can_hold(format) && !needed.transposed : rules_.rounds || !wanted.is_quantized(),
      values.origin, values.name, " is ", format.is_quantized() ? name_of(format) : "not quantized",
      ", and the kernels take it as ", name_of(wanted), needed.transposed ? ", transposed" : "",
      "; export them for this checkpoint");
}

void Checkpoint::check(std::span<const Manifest::Weight> needed, std::string_view describer) const {
  std::map<std::string, std::size_t> unused_bytes;
  for (const auto& [name, tensor] : tensors_) {
    if (!rules_.allows_unused && is_weight(tensor)) unused_bytes[name] = tensor.bytes.size();
  }
  const auto use = [&](const NamedTensor& tensor) {
    std::size_t& left = unused_bytes[tensor.name];
    left -= std::min(left, tensor.bytes.size());
  };
  for (const Manifest::Weight& wanted : needed) {
    const std::optional<EncodedWeight> found = weight(wanted.name);
    require(found || wanted.is_optional, paths_.empty() ? "" : paths_.front() + ": ", "the weights lack ", wanted.name,
            "; does ", describer, " belong to them?");
    if (!found) continue;
    require_fit(wanted, *found, describer);
    std::ranges::for_each(found->tensors, use);
  }
  for (const CheckpointRules::Tie& tie : rules_.ties) {
    require(!differ(tie), describer, " ties ", tie.twin, " to ", tie.used,
            ", and they are different tensors; leave one out, or export for these weights");
    if (const std::optional<NamedTensor> twin = find_by_alias(tie.twin)) use(*twin);
  }
  for (const auto& [name, left] : unused_bytes) {
    const NamedTensor& tensor = tensors_.at(name);
    require(left == 0, tensor.origin, "nothing in this model uses ",
            left < tensor.bytes.size() ? "the last experts of " : "", name, "; does ", describer,
            " belong to these weights?");
  }
}

WeightProvider Checkpoint::provider() const {
  const auto source = [this](const std::string& name) -> SourceTensor {
    const std::optional<EncodedWeight> found = weight(name);
    if (!found && !is_activation_scale(name)) throw Error(Failure::kBug, name + " was not checked before use");
    return found ? SourceTensor{found->stored, found->tensors.front().is_on_device} : SourceTensor();
  };
  return {source, [this](std::span<const std::byte> bytes) { release(bytes); }};
}

void Checkpoint::release(std::span<const std::byte> bytes) const {
  for (const SafetensorsFile& file : files_) file.evict(bytes);
}

}  // namespace megaloom::runtime
