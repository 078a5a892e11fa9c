#include "runtime/files/weight_files.h"

#include <map>

#include "manifest/error.h"
#include "runtime/files/config.h"

namespace megaloom::runtime {
namespace fs = std::filesystem;
namespace {

fs::path file_inside(const fs::path& folder, const JsonField& field) {
  const fs::path name = fs::path(field.text()).lexically_normal();
  if (name.empty() || name.has_root_path() || *name.begin() == "..") field.refuse("must name a file inside the folder");
  return folder / name;
}

/// With no safetensors file under a name that transformers knows.
std::optional<fs::path> find_stray_weights(const fs::path& folder) {
  std::map<std::string, std::vector<fs::path>> by_extension;
  std::error_code ignored;
  for (const auto& item : fs::directory_iterator(folder, ignored)) {
    if (item.path().filename() != "training_args.bin") by_extension[item.path().extension()].push_back(item.path());
  }
  const bool takes_bin = is_listed(folder / "pytorch_model.bin") || is_listed(folder / "pytorch_model.bin.index.json");
  if (const std::vector<fs::path>& files = by_extension[".safetensors"]; !files.empty()) {
    require(!takes_bin, folder.string(), ": transformers would load pytorch_model.bin, and not ",
            files[0].filename().string(), "; download or convert the weights as model.safetensors");
    require(files.size() == 1 && files[0].filename().string().find("-of-") == std::string::npos, folder.string(),
            ": model.safetensors.index.json is missing, so the shards cannot be read; download it");
    return files[0];
  }
  for (const char* extension : {".bin", ".pt", ".pth", ".gguf", ".h5", ".msgpack", ".onnx"}) {
    require(by_extension[extension].empty() && !takes_bin, folder.string(), ": the weights are only in ", extension,
            extension == std::string(".gguf") ? " (GGUF)" : "", " files; download or convert them as safetensors");
  }
  return std::nullopt;
}

}  // namespace

std::optional<fs::path> find_weights(const fs::path& folder) {
  refuse_adapter(folder);
  if (is_listed(folder / "config.json")) {
    if (const JsonField named = JsonField::read(folder / "config.json")["transformers_weights"]) {
      fs::path file = file_inside(folder, named);
      if (!is_listed(file)) named.refuse("names " + named.text() + ", which is missing; download it");
      return file;
    }
  }
  const fs::path single = folder / "model.safetensors";
  fs::path index = folder / "model.safetensors.index.json";
  if (std::error_code ignored; is_listed(index) && !fs::is_regular_file(single, ignored)) return index;
  return is_listed(single) ? single : find_stray_weights(folder);
}

std::set<fs::path> shards_of(const fs::path& index) {
  const JsonField shard_of = JsonField::read(index)["weight_map"];
  std::set<fs::path> shards;
  for (const std::string& name : shard_of.keys()) shards.insert(file_inside(index.parent_path(), shard_of[name]));
  for (const fs::path& shard : shards)
    require(is_listed(shard), shard.string(), ": this shard of the index is missing; download it");
  return shards;
}

void refuse_adapter(const fs::path& folder) {
  const fs::path adapter = folder / "adapter_config.json";
  require(!is_listed(adapter), adapter.string(),
          ": LoRA and other adapters are not supported; merge it into the weights with PEFT's merge_and_unload, and "
          "save them in a new folder");
}

}  // namespace megaloom::runtime
