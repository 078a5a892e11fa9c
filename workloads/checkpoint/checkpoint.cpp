#include "workloads/checkpoint/checkpoint.h"

#include <cstring>
#include <set>

#include "core/support/error.h"
#include "core/support/text.h"
#include "runtime/files/checkpoint_names.h"
#include "runtime/files/json.h"

namespace megaloom {
namespace fs = std::filesystem;
namespace {

static_assert(Route::kMaxExperts == runtime::kMostFusedExperts);

std::optional<StoredType> stored_type(const std::string& name) {
  if (name == "BF16") return StoredType::kBf16;
  if (name == "F16") return StoredType::kF16;
  if (name == "F32") return StoredType::kF32;
  return std::nullopt;
}

/// A link whose target is gone counts: that is a broken download, not a folder without weights.
bool is_listed(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

/// With no file under a standard name: the folder's one safetensors file, if it has any weights.
std::optional<fs::path> find_stray_weights(const fs::path& folder) {
  std::map<std::string, std::set<fs::path>> by_extension;
  std::error_code ignored;
  for (const auto& item : fs::directory_iterator(folder, ignored)) {
    if (item.path().filename() != "training_args.bin") by_extension[item.path().extension()].insert(item.path());
  }
  if (const std::set<fs::path>& shards = by_extension[".safetensors"]; !shards.empty()) {
    if (shards.size() == 1 && shards.begin()->filename().string().find("-of-") == std::string::npos) {
      return *shards.begin();
    }
    throw InputError("{}: model.safetensors.index.json is missing, so the shards cannot be read; download it",
                     folder.string());
  }
  for (const char* extension : {".bin", ".pt", ".pth", ".gguf", ".h5", ".msgpack", ".onnx"}) {
    if (by_extension[extension].empty()) continue;
    throw InputError("{}: the weights are only in {} files; download or convert them as safetensors", folder.string(),
                     extension);
  }
  return std::nullopt;
}

bool same_bytes(std::span<const std::byte> a, std::span<const std::byte> b) {
  constexpr std::size_t kPiece = std::size_t{16} << 20;
  if (a.size() != b.size()) return false;
  for (std::size_t at = 0; at < a.size(); at += kPiece) {
    const std::size_t size = std::min(kPiece, a.size() - at);
    if (std::memcmp(&a[at], &b[at], size) != 0) return false;
    evict(a.subspan(at, size));
    evict(b.subspan(at, size));
  }
  return true;
}

}  // namespace

std::unique_ptr<Checkpoint> Checkpoint::open(const fs::path& folder) {
  auto checkpoint = std::make_unique<Checkpoint>();
  checkpoint->folder_ = folder.string();
  if (const fs::path index = folder / "model.safetensors.index.json"; is_listed(index)) {
    checkpoint->follow_index(index);
    return checkpoint;
  }
  std::error_code ignored;
  const fs::path standard = fs::is_directory(folder, ignored) ? folder / "model.safetensors" : folder;
  const std::optional<fs::path> single = is_listed(standard) ? standard : find_stray_weights(folder);
  if (!single) return nullptr;
  const SafetensorsFile& file = checkpoint->files_.emplace_back(*single);
  for (const auto& [name, entry] : file.tensors()) checkpoint->add(file, name, entry);
  const auto is_logits = [](const auto& tensor) { return tensor.first.starts_with("logits."); };
  if (*single != standard && std::ranges::all_of(file.tensors(), is_logits)) return nullptr;  // an output of `run`
  return checkpoint;
}

void Checkpoint::add(const SafetensorsFile& file, const std::string& name, const TensorEntry& entry) {
  const std::vector<runtime::NamedPart> parts = runtime::named_parts(name, entry.shape);
  if (parts.empty()) {
    throw InputError("{}: {} has shape [{}], which is not [experts, rows, columns]", file.path(), name,
                     join(entry.shape, ", "));
  }
  const std::size_t bytes = entry.bytes.size() / parts.size();
  for (std::size_t index = 0; index < parts.size(); ++index) {
    const auto& [usual, shape, expert] = parts[index];
    slices_.push_back({entry.type, shape, entry.bytes.subspan(index * bytes, bytes)});
    tensors_[usual] = {&file, &slices_.back(), expert < 0 ? name : fmt::format("expert {} of {}", expert, name)};
  }
}

void Checkpoint::follow_index(const fs::path& index) {
  const JsonField shard_of = JsonField::read(index)["weight_map"];
  std::map<std::string, const SafetensorsFile*> opened;
  for (const std::string& name : shard_of.keys()) {
    const fs::path shard = shard_of[name].text();
    if (shard.has_root_path() || std::ranges::find(shard, "..") != shard.end()) {
      shard_of[name].refuse("must name a file inside the folder");
    }
    const SafetensorsFile*& file = opened[shard];
    if (file == nullptr) {
      const fs::path path = index.parent_path() / shard;
      if (!is_listed(path)) throw InputError("{}: this shard of the index is missing; download it", path.string());
      file = &files_.emplace_back(path);
    }
    const auto entry = file->tensors().find(name);
    if (entry == file->tensors().end()) {
      throw InputError("{}: the index puts {} in this shard, which lacks it; download both again", file->path(), name);
    }
    add(*file, name, entry->second);
  }
}

std::optional<StoredTensor> Checkpoint::find(const std::string& name) const {
  const TensorEntry& entry = *tensors_.at(runtime::usual_name(name)).entry;
  const std::optional<StoredType> type = stored_type(entry.type);
  if (!type) throw Bug("{} was not checked before use", name);
  return StoredTensor{*type, entry.bytes};
}

bool Checkpoint::tie(const std::string& kept, const std::string& twin) {
  const auto other = tensors_.find(twin);
  if (other == tensors_.end()) return true;
  const auto [own, added] = tensors_.emplace(kept, other->second);
  if (!added && !same_bytes(own->second.entry->bytes, other->second.entry->bytes)) return false;
  tensors_.erase(other);
  return true;
}

void Checkpoint::check_types() const {
  // Quantized checkpoints also rename and reshape tensors, so their types must speak first.
  for (const auto& [name, located] : tensors_) {
    if (stored_type(located.entry->type)) continue;
    throw InputError("{}: {} has type {}{}; use a bfloat16, float16 or float32 checkpoint", located.file->path(),
                     located.stored_name, located.entry->type,
                     located.entry->type == "F64" ? "" : ", so the weights are quantized");
  }
}

void Checkpoint::keep_only(const Graph& graph) {
  std::multimap<std::string, const WeightPart*> parts;
  const std::vector<bool> used = graph.used_tensors();
  for (std::size_t id = 0; id < used.size(); ++id) {
    for (const WeightPart& part : graph.tensors[id].parts) {
      if (used[id]) parts.emplace(runtime::usual_name(part.name), &part);
    }
  }
  std::erase_if(tensors_, [&](const auto& tensor) { return !parts.contains(tensor.first); });
  check_types();
  for (const auto& [name, part] : parts) check_weight(*part, "the graph file");
}

void Checkpoint::check_against(const Graph& graph) const {
  check_types();
  std::set<std::string> used;
  for (const Tensor& tensor : graph.tensors) {
    for (const WeightPart& part : tensor.parts) {
      check_weight(part, "config.json");
      used.insert(part.name);
    }
  }
  for (const auto& [name, located] : tensors_) {
    if (used.contains(name) || name.ends_with("rotary_emb.inv_freq")) continue;
    throw InputError("{}: nothing in this model uses {}; does config.json belong to these weights?",
                     located.file->path(), located.stored_name);
  }
}

void Checkpoint::check_weight(const WeightPart& part, std::string_view describer) const {
  const std::vector<int64_t>& shape = part.shape;
  const auto found = tensors_.find(runtime::usual_name(part.name));
  if (found == tensors_.end()) {
    throw InputError("{}: the weights lack {}; {}", folder_, part.name,
                     part.name == "lm_head.weight" && describer == "config.json"
                         ? "if the embedding is the head, set tie_word_embeddings in config.json"
                         : fmt::format("does {} belong to them?", describer));
  }
  const auto& [file, entry, stored_name] = found->second;
  if (entry->shape != shape) {
    throw InputError("{}: {} has shape [{}] and {} implies [{}]; do they belong together?", file->path(), stored_name,
                     join(entry->shape, ", "), describer, join(shape, ", "));
  }
  int64_t bytes = entry->type == "F32" ? 4 : 2;
  for (const int64_t extent : shape) bytes *= extent;
  if (std::ssize(entry->bytes) != bytes) {
    throw InputError("{}: {} holds {} bytes and its shape needs {}; the file is damaged", file->path(), stored_name,
                     entry->bytes.size(), bytes);
  }
}

std::vector<std::string> Checkpoint::converted_types() const {
  std::set<std::string> types;
  for (const auto& [name, located] : tensors_) {
    if (located.entry->type != "BF16" && !name.ends_with("inv_freq")) types.insert(located.entry->type);
  }
  return {types.begin(), types.end()};
}

}  // namespace megaloom
